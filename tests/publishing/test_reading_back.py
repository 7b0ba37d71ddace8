"""What the commands write, they and their users read back unchanged."""

import contextlib
import io
import json
import re
import zipfile
from unittest import mock

import nbformat
import pandas as pd
import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st
from tiny_books import make_book, read_rows, write

from circuitbook import InputWarning
from circuitbook.book import execution, record, runs
from circuitbook.book import parameter_files as parameter_files
from circuitbook.book.handouts import handout
from circuitbook.book.notebook_files import declared
from circuitbook.book.sources import Book
from circuitbook.book.sweeps.folder import opened
from circuitbook.publishing import Claim, keep_table, load_recording, outputs
from circuitbook.publishing.cards import show_claims

TRICKY = ["007", "0.90", " 1", "1e3", "True", "NA", "no", "null", "=A1", "'=A1", "a\r\nb", "a\rb", 'é,"😀"\\']
TEXT = st.sampled_from(TRICKY) | st.text(st.characters(exclude_categories=["Cs", "Cc"]), min_size=1)
FLOAT = st.floats(allow_nan=False, allow_infinity=False)
WHOLE = st.integers(-(2**62), 2**62)
VALUES = st.fixed_dictionaries(
    {"n": WHOLE, "rate": FLOAT, "label": TEXT, "layers": st.lists(WHOLE, max_size=3), "fast": st.booleans()}
)
RESULTS = st.fixed_dictionaries({"a": WHOLE, "b": FLOAT, "c": TEXT, "d": st.none() | st.booleans()})
few = settings(max_examples=20)


@pytest.fixture(scope="module")
def book(tmp_path_factory):
    return Book(make_book(tmp_path_factory.mktemp("reading")))


def notebook_that(work):
    """What `work` displays, as an executed notebook."""
    shown = []

    def display(data, metadata=None):
        shown.append(nbformat.v4.new_output("display_data", data, metadata=metadata or {}))

    with mock.patch.object(outputs, "display", display), mock.patch("circuitbook.publishing.cards.display"):
        work()
    return nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=shown)])


@few
@given(VALUES)
def test_parameters_from_a_file_and_from_the_command_line_to_the_download(book, values):
    demo, file = book.contents[0], write(book.root / "p.yml", yaml.safe_dump(values))
    assert parameter_files.for_notebook(book, demo, str(file), []) == values
    assert parameter_files.for_notebook(book, demo, None, [(k, str(v)) for k, v in values.items()]) == values
    page = handout(execution.read_notebook(demo.path), values, nbformat.v4.new_code_cell())
    again = declared(page.cells[-1].source, "demo")
    assert {name: again[name].default for name in values} == values


@few
@given(RESULTS)
def test_results(book, results):
    runs.write_results(notebook_that(lambda: outputs.record(**results)), book.root / "out/demo.ipynb")
    assert repr(json.loads((book.root / "out/results.json").read_bytes())) == repr(
        {"format_version": 1} | results
    )
    assert outputs.all_recorded(execution.read_notebook(book.root / "out/demo.ipynb")) == results


def test_a_value_that_is_recorded_over_is_said_once():
    executed = notebook_that(lambda: [outputs.record(same=0, n=n) for n in range(3)])
    with pytest.warns(InputWarning, match="records n again, and only 2") as caught:
        assert outputs.all_recorded(executed) == {"same": 0, "n": 2}
    assert len(caught) == 1


@few
@given(VALUES, RESULTS, st.lists(st.tuples(TEXT, WHOLE, FLOAT), min_size=1, max_size=3), TEXT | st.just(""))
@example({}, {}, [("007", 1, 0.1 + 0.2)], "0.90")
def test_recordings(book, values, results, rows, paper):
    frame = pd.DataFrame(rows, columns=["token (text)", "count", "score"])
    claim = Claim(statement="1", paper=paper, paper_setting="NA", measure="x", setting="ours", at_most=2.0)

    def execute(*_, variables, **__):
        with mock.patch.dict("os.environ", variables):
            return notebook_that(
                lambda: [outputs.record(**results), keep_table(frame, "t"), show_claims(claim)]
            )

    with mock.patch.object(record, "execute", execute), mock.patch.object(record, "describe_hardware", str):
        record.record_run(book, book.contents[0], values, "any", replace=True)
    with contextlib.chdir(book.root):
        recording = load_recording("any")
    assert (recording.parameters, recording.results) == (book.contents[0].defaults | values, results)
    assert list(recording.table("t").itertuples(index=False, name=None)) == rows
    assert recording.claims() == [Claim(**vars(claim) | {"setting": "recorded run: ours"})]


@few
@given(VALUES, RESULTS)
def test_sweeps(book, tmp_path_factory, values, results):
    out, demo = tmp_path_factory.mktemp("sweep"), book.contents[0]
    with zipfile.ZipFile(files := io.BytesIO(), "w") as archive:
        archive.writestr("results.json", json.dumps({"format_version": 1} | results))
    with opened(out, demo) as folder:
        folder.store(folder.cell(values, {}), {"status": "finished"}, files.getvalue())
    with opened(out, demo) as folder:
        folder.write_table([cell := folder.cell(values, {})])
    assert (cell.status, cell.record.parameters, cell.results) == (
        "finished",
        demo.defaults | values,
        results,
    )
    [row] = read_rows(out / "results.csv")
    for name, value in (values | results).items():
        cell_text = re.sub(r"^'(?='*\s*[=+\-@])", "", row[name])
        assert cell_text == ("" if value is None else str(value))
    assert sorted(path.name for path in out.iterdir()) == ["cells", "results.csv", "sweep.json"]
