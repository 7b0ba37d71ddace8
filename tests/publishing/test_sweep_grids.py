import pytest
from tiny_books import cli, make_book, write

from circuitbook.book.sources import Book
from circuitbook.book.sweeps import grids

pytestmark = pytest.mark.filterwarnings("ignore::circuitbook.InputWarning")  # test_odd_inputs.py has them


def read(root, text, *more):
    book = Book(make_book(root))
    write(root / "book/params/my_grid.yml", text)
    return grids.read(book, book.notebook("part/demo"), "my_grid", *more)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("n: [1, 2]\nfast: [yes, no]", [{"n": n, "fast": fast} for n in (1, 2) for fast in (True, False)]),
        ("label: [007, no]\nrate: 1e-3", [{"label": "007", "rate": 0.001}, {"label": "no", "rate": 0.001}]),
        ("layers: [[3], [3, 4], []]", [{"layers": [3]}, {"layers": [3, 4]}, {"layers": []}]),
        ("layers: [3]\nprompts: [None, a.csv]", [{"layers": [3], "prompts": p} for p in (None, "a.csv")]),
        ("\ufeffn:\r\n- 1\r\n- 01\r\n- 2\r\n", [{"n": 1}, {"n": 2}]),
        # The second grid's first cell is the first grid's last, with the defaults spelt out.
        ("- n: [1, 4]\n- rate: [0.5, 2]", [{"n": n, "rate": r} for n, r in [(1, 0.5), (4, 0.5), (4, 2.0)]]),
    ],
)
def test_a_grid_gives_each_combination_once_and_typed(tmp_path, text, expected):
    assert read(tmp_path, text) == expected


def test_the_grid_overrides_the_parameter_file_and_the_command_line_overrides_both(tmp_path):
    base = write(tmp_path / "base.yml", "n: 9\nrate: 9\nlabel: base")
    cells = read(tmp_path, "n: [1, 2]\nrate: [1, 2]", str(base), [("rate", "3")])
    assert cells == [{"n": n, "rate": 3.0, "label": "base"} for n in (1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("rat: [1]", "Did you mean 'rate'"),
        ("- n: 1\n- n: [2, many]", "n takes int, not 'many'"),
        ("n: 1, 2", "such as [1, 2]"),
        ("n: []", "list for n is empty"),
        ("layers: [3, 4]", "[[3, 4]] for one run, or [[3], [4]] for a run with each"),
        ("part/demo:\n  n: [1, 2]", "no sections"),
        ("n: [1]\nn: [2]", "line 2: n is set twice"),
        ("n: [1, 2", "Mend the YAML"),
        *[(text, "lines of the form") for text in ("", "[]", "{}", "n:[1,2]", "- 1\n- 2")],
        pytest.param(f"n: {[*range(200)]}\nrate: {[*range(200)]}", "40,000 cells", id="huge"),
    ],
)
def test_a_bad_grid_is_refused_before_anything_is_made(tmp_path, text, message):
    write(make_book(tmp_path) / "grid.yml", text)
    outcome = cli(tmp_path, "sweep", "part/demo", "--grid", "grid.yml", "--out", "out")
    assert outcome.status == 2 and "grid.yml" in outcome.err and message in outcome.err
    assert not (tmp_path / "out").exists()
