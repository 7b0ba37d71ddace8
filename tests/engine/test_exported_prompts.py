"""What we write, we read back unchanged."""

import pandas as pd
import pytest
import tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_prompts import FILES, answers, load

from circuitbook.publishing.tables import from_csv, to_csv

WRITERS = {
    "ours.csv": lambda frame, path: path.write_bytes(to_csv(frame)),
    "pandas.csv": lambda frame, path: frame.to_csv(path, lineterminator="\r\n"),
    "lines.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    **{
        f"{orient}.json": lambda frame, path: frame.to_json(path, orient=path.stem)
        for orient in ("columns", "records", "index", "split", "table")
    },
}
PARTS = [
    "Tom",
    " went",
    " ",
    "  ",
    "'",
    '"',
    ",",
    ";",
    "\t",
    "\n",
    "\r",
    "=",
    "-",
    "+",
    "@",
    "01",
    "NA",
    "Ł",
    "東",
]
TEXTS = st.lists(st.sampled_from(PARTS), min_size=1, max_size=6).map("".join).filter(str.strip)
TOKENS = st.sampled_from([" Tom", "Tom", "01", "NA", "=", " -", "'", '"', ",", " ", "\n", "['", "[]", "null"])
SETS = st.lists(TOKENS, min_size=1, max_size=3, unique=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("exported")


def test_the_apostrophe_that_guards_a_cell_is_no_token(gpt2_words):
    task, [said] = load(FILES / "exported-by-us.csv", gpt2_words)
    assert task.tokens()[1:3] == task.tokens(corrupted=True)[1:3] == ["-", " When"]
    assert "taken off" in said
    task, [said] = load(pd.read_csv(FILES / "exported-by-us.csv"), gpt2_words)
    assert task.to_frame()["clean"][0].startswith("'- When")
    assert "kept as text" in said


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=12)
@given(text=TEXTS, sets=st.lists(SETS, min_size=1, max_size=3), group=st.sampled_from(["01", "=a", "'-b"]))
def test_any_task_comes_back_exactly(gpt2_words, folder, name, text, sets, group):
    rows = [{"clean": text, "answer": each, "distractor": " Rome", "group": group} for each in sets]
    task, _ = load(pd.DataFrame(rows), gpt2_words, reference="zero", exact=True)
    WRITERS[name](task.to_frame(), folder / name)
    again, _ = load(folder / name, gpt2_words, reference="zero", exact=True)
    assert (again.pairs, again.spans, again.schema.counts) == (task.pairs, task.spans, task.schema.counts)


@pytest.mark.parametrize("name", WRITERS)
def test_sets_of_answers_and_spans_inside_a_character_come_back(gpt2_words, folder, name):
    frame = pd.DataFrame(
        {"clean": ["- In Łódź Tom met", "- In Łódź Bob met"], "answer": [[" a", " the"], " -"]}
    )
    task, _ = load(frame, gpt2_words, reference="zero")
    WRITERS[name](task.to_frame(), folder / name)
    again, _ = load(folder / name, gpt2_words, reference="zero")
    assert (again.pairs, again.schema.counts) == (task.pairs, task.schema.counts)
    assert answers(again) == [[" a", " the"], " -"]


def test_the_pieces_of_answers_come_back(gpt2, folder):
    frame = pd.DataFrame({"clean": ["Her name is", "His name is"], "answer": [" Siobhan", " Bartholomew"]})
    task, _ = load(frame, gpt2, reference="zero", every_piece=True)
    (folder / "pieces.csv").write_bytes(to_csv(task.to_frame()))
    again, _ = load(folder / "pieces.csv", gpt2, reference="zero")
    assert (again.pairs, again.spans, again.schema.counts) == (task.pairs, task.spans, task.schema.counts)


def test_the_prompts_of_a_discovery_come_back():
    path = FILES.parent / "stored/v1/discovery/per_prompt.csv"
    task, [said] = load(path, tiny.model("gpt2"))
    table = pd.read_csv(path, dtype=str, keep_default_na=False).loc[:, "clean":"span:end"]
    assert task.to_frame().to_dict("records") == table.to_dict("records")
    assert "ignored: 'row', 'set', 'metric'" in said


@given(
    name=TEXTS,
    rows=st.lists(st.tuples(TEXTS | st.just(" "), st.floats(allow_nan=False)), min_size=1, max_size=4),
    alone=st.booleans(),
)
def test_any_table_comes_back(name, rows, alone):
    table = pd.DataFrame(rows, columns=[name, "number"]).iloc[:, : 1 if alone else 2]
    # Colab's pandas 2 may read a number's last digit wrong.
    close = {"rtol": 1e-12, "atol": 1e-300} if pd.__version__.startswith("2.") else {"check_exact": True}
    pd.testing.assert_frame_equal(from_csv(to_csv(table), text="(?!number).*"), table, **close)
