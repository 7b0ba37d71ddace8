"""Parquet files, Datasets and MIB's layouts. The rows are ours, in the columns and types of its data sets."""

import json

import datasets
import pandas as pd
import pyarrow
import pytest
import tiny
from pyarrow import parquet
from saved_prompts import answers, load

import circuitbook as cb
from circuitbook.datasets.files import arrow_rows, prompt_file

pytestmark = pytest.mark.filterwarnings("ignore::circuitbook.InputWarning")


def ioi(receiver, giver, third="Sam"):
    def told(a, b, c, key):
        return {"prompt": f"Once {a} and {b} met, {c} lent a pen to", "choices": [a, b], "answerKey": key}

    return {
        "template": "Once {name_A} and {name_B} met, {name_C} lent a {object} to",
        "metadata": {"indirect_object": receiver, "subject": giver, "object": "pen", "random_c": third},
        **told(receiver, giver, giver, 0),
        "abc_counterfactual": told(receiver, giver, third, -1),
        "s2_io_flip_counterfactual": told(receiver, giver, receiver, 1),
    }


def choice(colours, key, *, arc=False):
    def asked(labels, texts):
        options = "".join(f"{label}. {text}\n" for label, text in zip(labels, texts, strict=True))
        right = texts.index(colours[key])
        return {
            "question": "Which is it?",
            "prompt": f"It is {colours[key]}. Which is it?\n{options}Answer:",
            "choices": {"text": texts, "label": labels},
            "answerKey": right,
        } | ({"label": str(labels[right])} if arc else {})

    letters, numbers = list("ABCD"[: len(colours)]), list(range(1, len(colours) + 1))
    return asked(letters, colours) | {
        "answerPosition_counterfactual": asked(letters, colours[1:] + colours[:1]),
        "noun_counterfactual": asked(letters, colours),
        "symbol_counterfactual": asked(list(map(str, numbers)) if arc else numbers, colours),
    }


def addition(a, b, random):
    def asked(a, b):
        return {"prompt": f"Q: Add {a} to {b}. A: ", "label": a + b, "operand1": a, "operand2": b}

    return asked(a, b) | {
        "label": str(a + b),
        "operator": "+",
        "ones_op1_counterfactual": asked(a + 1, b),
        "random_counterfactual": random and asked(*random),
    }


IOI = [ioi("Tom", "Kate"), ioi("Amy", "Bill", "Siobhan"), ioi("Rose", "Joe")]
COLOURS = [(["red", "blue", "pink", "gray"], 1), (["blue", "gray", "red"], 2)]
SUMS = [
    addition(12, 30, (41, 17)),
    addition(20, 21, None),
    addition(15, 16, (11, 20)),  # the same sum
    addition(40, 98764, (11, 11)),  # of several tokens
    addition(50, 25, (13, 14)),
    addition(33, 33, None),
]
# The rows, the counterfactual asked for and the one expected, and each kept row's answer and distractor.
CASES = [
    (IOI, None, "s2_io_flip", {0: (" Tom", " Kate"), 2: (" Rose", " Joe")}),
    (IOI, "abc", "abc", {0: (" Tom", " Kate"), 2: (" Rose", " Joe")}),
    ([choice(*each) for each in COLOURS], None, "symbol", {0: ("B", "2"), 1: ("C", "3")}),
    ([choice(*each, arc=True) for each in COLOURS], None, "symbol", {0: ("B", "2"), 1: ("C", "3")}),
    (
        [choice(*each) for each in COLOURS],
        "answerPosition_counterfactual",
        "answerPosition",
        {0: ("B", "A"), 1: ("C", "B")},
    ),
    (SUMS, None, "random", {0: ("42", "58"), 4: ("75", "27")}),
]


def forms(rows, folder):
    """The ways in which the same rows arrive."""
    dataset = datasets.Dataset.from_list(rows)
    parquet.write_table(pyarrow.Table.from_pylist(rows), folder / "rows.parquet", row_group_size=2)
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    frame = pd.read_parquet(folder / "rows.parquet")  # where a struct is missing, its numbers become floats
    frame.to_json(folder / "columns.json")
    from_zero = [dataset, dataset.flatten(), dataset.with_format("torch"), frame, folder / "rows.parquet"]
    return [(each, 0) for each in from_zero] + [(folder / "rows.jsonl", 1), (folder / "columns.json", 1)]


@pytest.mark.parametrize(("rows", "asked", "used", "kept"), CASES)
def test_each_task_gives_mibs_tokens_in_every_form(gpt2_words, tmp_path, rows, asked, used, kept):
    def ids(text):
        return tuple(gpt2_words.tokenizer.encode(text, add_special_tokens=False))

    start = (gpt2_words.start_token,)
    expected = [
        (
            *(start + ids(x["prompt"]) for x in (rows[at], rows[at][f"{used}_counterfactual"])),
            *map(ids, words),
        )
        for at, words in kept.items()
    ]
    every = forms(rows, tmp_path)
    read = [prompt_file.read_prompts(source, counterfactual=asked).prompts for source, _ in every]
    texts = [[(p.clean, p.corrupted, p.answers, p.distractors) for p in prompts] for prompts in read]
    assert texts == texts[:1] * len(every)
    for source, first in (every[0], every[-2]):
        task, said = load(source, gpt2_words, counterfactual=asked)
        assert [pair[:4] for pair in task.pairs] == expected
        assert [row - first for row in task.rows] == list(kept)
        assert [row - first for row in task.dropped] == [at for at in range(len(rows)) if at not in kept]
        assert (task.metric, task.kept) == ("logit_diff", len(kept) / len(rows))
        assert f"MIB's layout, with the counterfactual {used!r}" in said[0]
        assert sum("cannot be used" in note for note in said) == bool(task.dropped)


def test_n_counts_the_usable_rows_and_each_dropped_one_has_its_reason(gpt2_words):
    task = cb.load_task(pd.DataFrame(SUMS), gpt2_words, n=2)
    assert (task.rows, task.kept) == ((0, 4), 2 / 5)
    reasons = ["no 'random' counterfactual", "start with one token", "'98804', '22' are not one token each"]
    assert all(part in reason for part, reason in zip(reasons, task.dropped.values(), strict=True))


def test_stray_spaces_around_a_name_do_not_change_its_token():
    row = IOI[0] | {"metadata": IOI[0]["metadata"] | {"subject": " Kate "}}
    assert list(prompt_file.read_prompts(pd.DataFrame([row])).prompts[0].distractors) == [" Kate"]


def test_longer_answers_can_be_kept_and_groups_are_read(gpt2_words):
    frame = pd.DataFrame([addition(40, 98764, (41, 98765)), *SUMS[:1]]).assign(group=["x", "y"])
    task = cb.load_task(frame, gpt2_words, every_piece=True)
    assert "".join(answers(task)) == "98804" + "42"
    assert [pair.group for pair in task.pairs][-2:] == ["x", "y"]
    assert cb.load_task(pd.DataFrame(IOI), gpt2_words, first_piece=True).rows == (0, 1, 2)


def test_a_column_of_answers_overrides_mibs_rule(gpt2_words):
    frame = pd.DataFrame(CASES[2][0]).assign(answer=[" B", " C"], corrupted="not this")
    task = cb.load_task(frame, gpt2_words, counterfactual="symbol")
    assert answers(task) == [" B", " C"]
    assert task.to_frame()["corrupted"].tolist() == [x["prompt"] for x in frame["symbol_counterfactual"]]
    assert prompt_file.read_prompts(frame).prompts[0].corrupted == "not this"


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (IOI, {"counterfactual": "abd"}, r"Did you mean 'abc'\? Choose from: abc, s2_io_flip\."),
        (IOI, {"counterfactual": 1}, "must be a name"),
        ([IOI[0] | {"s2_io_flip_counterfactual": None}], {}, "No row .* has the counterfactual 's2_io_flip'"),
        ([{k.replace("s2", "s1"): x for k, x in IOI[0].items()}], {}, "lacks MIB's default.*'s1_io_flip'"),
        ([IOI[0], IOI[2] | {"metadata": None}], {}, "Row 1: its prompt or answer is missing"),
        ([choice(*COLOURS[0]) | {"answerKey": 4}], {}, "Row 0: its prompt or answer is missing"),
        ([choice(*COLOURS[0])], {"counterfactual": "noun"}, "start with one token. Choose another"),
        ([{"prompt": "Oslo is in", "entity_counterfactual": {"prompt": "Rome is in"}}], {}, "named answer"),
        (tiny.prompts().to_dict("records"), {"counterfactual": "abc"}, "no column NAME_counterfactual"),
    ],
)
def test_rows_that_cannot_be_read_name_the_cause(gpt2_words, rows, options, message):
    with pytest.raises(cb.InputError, match=message):
        cb.load_task(pd.DataFrame(rows), gpt2_words, **options)


def test_our_own_columns_load_from_parquet_and_from_a_dataset(tmp_path):
    model, frame = tiny.model("gpt2"), tiny.prompts().assign(answer=[[" t1", " t2"]] * 6)
    expected = cb.load_task(frame, model)
    # pandas stores these labels in a column of their own, and some programs store text as bytes.
    frame.set_axis(list("abcdef")).assign(clean=lambda x: x["clean"].map(str.encode)).to_parquet(
        tmp_path / "rows.bin"
    )
    task, said = load(tmp_path / "rows.bin", model)
    assert (task.pairs, task.spans, task.rows, said) == (expected.pairs, tiny.SPANS, tuple(range(6)), [])
    chosen = datasets.Dataset.from_pandas(frame).select([4, 1])
    assert cb.load_task(chosen, model).pairs == expected[[4, 1]].pairs


def test_the_limits_hold_for_what_a_file_unpacks_to(tmp_path, monkeypatch):
    tiny.prompts().to_parquet(path := tmp_path / "rows.parquet")
    monkeypatch.setattr(arrow_rows, "BATCH", 2)
    monkeypatch.setattr(prompt_file, "MOST_ROWS", 4)
    with pytest.raises(cb.InputError, match="more than 4 rows"):
        prompt_file.read_prompts(path)
    assert [prompt.row for prompt in prompt_file.read_prompts(path, n=2).prompts] == [0, 1, 2, 3, 4]
    monkeypatch.setattr(arrow_rows, "MOST_BYTES", 100)
    with pytest.raises(cb.InputError, match="holds more than"):
        prompt_file.read_prompts(path, n=2)


def test_what_is_not_one_table_is_refused_with_the_remedy(gpt2_words, tmp_path):
    dataset = datasets.Dataset.from_list(IOI)
    splits = datasets.DatasetDict(train=dataset, test=dataset)
    splits.save_to_disk(tmp_path / "saved")
    (tmp_path / "clone/data").mkdir(parents=True)
    dataset.to_parquet(whole := tmp_path / "clone/data/test.parquet")
    (tmp_path / "cut.parquet").write_bytes(whole.read_bytes()[:-20])
    dataset.to_pandas().to_csv(tmp_path / "rows.csv")
    for source, message in [
        (splits, r"splits 'train', 'test'\. Give one, such as data\['train'\]"),
        (dataset.to_iterable_dataset(), "without streaming"),
        (dataset.select([]), "no prompts"),
        (tmp_path / "saved", "is a folder.*load_from_disk"),
        (tmp_path / "clone", r"is a folder\. Give one of its files: 'data/test\.parquet'"),
        (tmp_path / "cut.parquet", "cut off"),
        (tmp_path / "rows.csv", "Parquet or JSON"),
        ("mib-bench/ioi", "load_dataset"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.load_task(source, gpt2_words)
    with pytest.raises(cb.InputError, match="built in"):
        cb.load_task("ioi", gpt2_words, counterfactual="abc")
