import pytest
from tiny_books import cli, make_book, write, write_notebook

from circuitbook import InputError
from circuitbook.book import parameter_files
from circuitbook.book.notebook_files import declared
from circuitbook.book.sources import Book
from circuitbook.publishing.parameters import Parameter


@pytest.fixture
def root(tmp_path):
    make_book(tmp_path, "raise RuntimeError('it ran')")
    write_notebook(tmp_path, "part/other", parameters="n: int = 1  # prompts\nsteps: int = 9  # steps")
    return tmp_path


def values(root, file=None, pairs=()):
    book = Book(root)
    return parameter_files.for_notebook(book, book.notebook("part/demo"), file and str(file), pairs)


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("int", "-16", -16),
        ("int", "010", 10),
        ("float", "1e-3", 0.001),
        ("float", "2", 2.0),
        ("bool", "false", False),
        ("str", "007", "007"),
        ("str", "no", "no"),
        ("str", "None", "None"),
        ("str | None", "None", None),
        ("int | None", "null", None),
        ("list[int]", "[3,4]", [3, 4]),
        ("list[int]", "3, 4", [3, 4]),
        ("list[float]", "3", [3.0]),
        ("list[str]", "[007, 'a, b']", ["007", "a, b"]),
        ("list[str]", "[]", []),
    ],
)
def test_values_take_the_declared_type_from_text_and_from_yaml(root, kind, text, expected):
    write_notebook(root, "part/demo", parameters=f"x: {kind} = 0")
    file = write(root / "p.yml", f"x: {text}")
    assert repr(values(root, pairs=[("x", text)])) == repr(values(root, file)) == repr({"x": expected})


@pytest.mark.parametrize(
    ("kind", "given"),
    [("int", "1.5"), ("int", "true"), ("float", "0,5"), ("bool", "2"), ("str", None), ("list[int]", "[1,")],
)
def test_a_value_of_another_type_is_refused(kind, given):
    with pytest.raises(InputError, match="The parameter x takes"):
        Parameter("x", kind, None, "").convert(given)


def test_a_declaration_may_span_lines_and_hold_a_hash_sign():
    found = declared('# Models\nnames: list[str] = [\n    "a # b",\n]  # which to use\n', "demo")
    assert found == {"names": Parameter("names", "list[str]", ["a # b"], "which to use")}


@pytest.mark.parametrize("line", ["n = 3", "n: dict = {}", "n: int = f()", "n: int = = 3"])
def test_a_malformed_declaration_is_quoted(line):
    with pytest.raises(InputError, match="parameters cell of demo") as error:
        declared(line, "demo")
    assert line in str(error.value)


def test_the_command_line_beats_a_section_and_a_section_beats_all(root):
    write(root / "book/params/ci.yml", "all: {n: 2, rate: 0.1, steps: 3}\npart/demo: {n: 5, fast: no}\n")
    assert values(root, "ci", [("fast", "yes")]) == {"n": 5, "rate": 0.1, "fast": True}
    assert parameter_files.for_book(Book(root), "ci")["part/other"] == {"n": 2, "steps": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(root, encoding):
    (root / "p.yml").write_bytes("n: 3\r\nlabel: café\r\n".encode(encoding))
    assert values(root, root / "p.yml") == {"n": 3, "label": "café"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("all: {nowhere: 1}", "Unknown parameter 'nowhere'"),
        ("part/dmeo: {n: 1}", "Did you mean 'part/demo'?"),
        ("part/other: {steps: many}", "part/other: The parameter steps takes int"),
        ("n: 1", "under a notebook's name"),
        ("- n", "name: value"),
        ("", "name: value"),
        ("all:\n  n:\xa01", "no-break spaces"),
        ("all:\n  n: 1\n  n: 2", "line 3: n is set twice"),
        ("all:\n\tn: 1", "line 2"),
        ("all:\n\tn: 1", "in place of tabs"),
        ("```yaml\nall: {n: 1}\n```", "Remove the backticks"),
        ("all:\n  n: 1\n  rate:\xa02\n", "no-break spaces"),
    ],
)
def test_a_bad_file_stops_the_build_before_it_starts(root, text, message):
    write(root / "p.yml", text)
    outcome = cli(root, "build", "--params", "p.yml")
    assert outcome.status == 2
    assert message in outcome.err and "p.yml" in outcome.err
    assert not (root / "_build").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["part/demo", "-p", "promts", "8"], "Did you mean 'prompts'?"),
        (["part/demo", "-p", "n", "-1", "-p", "rate", "high"], "rate takes float"),
        (["part/dem"], "Did you mean 'part/demo'?"),
        (["notebooks/part/demo.ipynb", "--params", "absent.yml"], "Unknown parameter file 'absent.yml'"),
    ],
)
def test_a_bad_argument_stops_a_run_before_it_starts(root, arguments, message):
    outcome = cli(root, "run", *arguments, "--out", "out")
    assert outcome.status == 2
    assert message in outcome.err
    assert not (root / "out").exists()
