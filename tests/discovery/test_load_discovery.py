"""A folder of results opens again as it was found, whichever version wrote it."""

import html
import json
import re
import shutil
from pathlib import Path

import behaviours
import pandas as pd
import pytest
from hypothesis import given

import circuitbook as cb
import mangling
from circuitbook.discovery import job, out_folder, page
from circuitbook.discovery.sets import to_explain
from circuitbook.explanation.explanation import read_explanation
from circuitbook.publishing.tables import from_csv, to_csv
from engine import tiny

pytestmark = pytest.mark.filterwarnings("ignore::circuitbook.InputWarning")
STORED = Path(__file__).parents[1] / "stored" / "v1"
# In place of the tiny model's words, all of which a reader of CSV could take for something else.
WORDS = [
    "007",
    "1e3",
    "NA",
    "null",
    "True",
    "=1+1",
    "-5",
    "'=x",
    "@a",
    "[1]",
    "<b>",
    '"',
    "a,b",
    "'",
    "é",
    "0",
]
SPANS = ["12", "=NA", "<b>$x$ {}", "logits"]


@pytest.fixture(autouse=True)
def no_figures(monkeypatch):
    """They take most of the time of a save, and other tests draw them."""
    monkeypatch.setattr(cb.Discovery, "figures", lambda _: {})
    render = page.render
    images = dict.fromkeys(page.figures.ALT, b"")
    monkeypatch.setattr(page, "render", lambda *given: render(*given[:3], images, given[4]))


def awkward(out):
    vocabulary = [*tiny.VOCABULARY[:2], *WORDS, *tiny.VOCABULARY[2 + tiny.WORDS :]]
    model = cb.load_model(tiny.transformer("gpt2"), tokenizer=tiny.tokenizer(vocabulary))
    prompts = behaviours.prompts(14, spans=True)
    prompts = prompts.map(lambda text: re.sub(r"w(\d+)", lambda word: WORDS[int(word[1])], text))
    prompts.columns = [*prompts.columns[:4], *(f"span:{name}" for name in SPANS)]
    prompts["answer"] = [[each, " <unk>"] if row % 2 else each for row, each in enumerate(prompts["answer"])]
    prompts["group"] = ["NA", *(f"{row:02}" for row in range(13))]
    return cb.discover(prompts, model, method="peap", size=150, out=out)


def in_pieces(out):
    model, prompts = tiny.model("gpt2"), behaviours.prompts(14).drop(columns="distractor")
    prompts.loc[:1, "answer"] += " w1"
    return cb.discover(prompts, model, method="eap", size=200, every_piece=True, out=out)


def by_kl(out):
    return cb.discover(behaviours.prompts(14), tiny.model("gpt2"), metric="kl", size=150, out=out)


def report_text(folder):
    text = re.sub(r"srcdoc='[^']*'|<style>.*</style>", "", (folder / "report.html").read_text(), flags=re.S)
    assert "<b>" not in text
    assert not re.search(r"\b(nan|None)\b(?!:| of)", text)
    return html.unescape(text)


@pytest.mark.parametrize("discover", [awkward, in_pieces, by_kl])
def test_all_that_was_found_comes_back(discover, tmp_path):
    found = discover(tmp_path)
    saved = cb.load_discovery(tmp_path)
    assert (saved.circuit, saved.results, str(saved)) == (found.circuit, found.results, str(found))
    assert saved.results["every_piece"] == (discover is in_pieces)
    assert saved.scores.to_frame().equals(found.scores.to_frame())
    for name in out_folder.TABLES:
        pd.testing.assert_frame_equal(getattr(saved, name), getattr(found, name), check_exact=True)
    assert saved.explanation == found.explanation
    judged = cb.evaluate(found.plan.model, found.sets["judge"], found.circuit)
    assert saved.explanation.circuit_normalized == pytest.approx(judged.normalized)
    assert (
        pd.read_csv(tmp_path / "nodes.csv")["node"].tolist() == found.explanation.to_frame()["node"].tolist()
    )
    assert (tmp_path / "figures" / "mechanism.svg").read_text() == cb.views.mechanism(
        saved.explanation
    ).picture()
    text = report_text(tmp_path)
    assert all(paragraph.split(": ")[-1] in text for paragraph in str(saved.explanation).split("\n\n"))


def test_a_circuit_that_cannot_be_explained_is_still_reported(tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise cb.InputError("It does not fit.")

    monkeypatch.setattr(job, "explain", refuse)
    found = cb.discover(behaviours.prompts(14), tiny.model("gpt2"), method="eap", size=200, out=tmp_path)
    assert found.circuit.nodes
    assert cb.load_discovery(tmp_path).explanation is found.explanation is None
    text = report_text(tmp_path)
    assert "The circuit has no explanation. It does not fit." in text
    assert not re.search("What the model does|nodes.csv", text)


def test_about_32_prompts_are_explained_and_an_answer_keeps_its_pieces():
    model, prompts = tiny.model("gpt2"), tiny.prompts(40).drop(columns="distractor")
    assert len(set(to_explain(cb.load_task(prompts, model)).rows)) == 32
    rows = to_explain(cb.load_task(prompts.assign(answer=" w1 w2 w3"), model, every_piece=True)).rows
    assert rows == tuple(row for row in range(0, 40, 4) for _ in range(3))


def test_any_text_comes_back_from_a_table():
    texts = [*WORDS, " ", " -1", "''+", "a\r\nb", "\r", "\n", "\0", "a\0b", "\ufeff", "#"]
    table = pd.DataFrame({"text": texts, "number": [1 / (row + 3) for row in range(len(texts))]})
    pd.testing.assert_frame_equal(from_csv(to_csv(table), text="text"), table, check_exact=True)


def test_a_folder_from_before_explanations_opens_whole():
    saved = cb.load_discovery(STORED / "discovery")
    assert (saved.explanation, saved.reached) == (None, None)
    assert saved.circuit == saved.scores.within(150)
    assert saved.edges["edge"].tolist() == saved.circuit.edges
    assert saved.per_prompt["clean"].tolist() == behaviours.prompts(14)["clean"].tolist()
    assert saved.per_prompt["kl"].mean() == pytest.approx(saved.comparison.at["circuit", "kl"])
    assert saved.curve.query("chosen")["size"].tolist() == [saved.results["size"]]
    assert "has 5 edges and a size of 140, which is 13% of the model" in str(saved)
    assert list(saved.figures()) == ["curve", "divergence", "stability"]


def test_a_version_1_explanation_opens():
    explanation = read_explanation(STORED / "explanation.json")
    assert "6 heads at “fluent” that look at “Finland”" in str(explanation)
    assert explanation.groups["last ← differs1, raises it"][0] == "a11.h2@last"
    assert explanation.to_frame().loc[1, ["effect", "attention"]].tolist() == pytest.approx(
        [5.015, 0.365], abs=1e-3
    )


@pytest.fixture
def folder(tmp_path):
    shutil.copy(STORED / "explanation.json", shutil.copytree(STORED / "discovery", tmp_path / "found"))
    return tmp_path / "found"


def newer(text):
    return text.replace('"format_version": 1', '"format_version": 2')


def without_last_line(text):
    return "".join(text.splitlines(keepends=True)[:-1])


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        *((name, None, "not a folder of results") for name in ("results.json", "scores.safetensors")),
        *((name, None, "Cannot read") for name in ("circuit.json", "curve.csv")),
        *((f"{name}.json", newer, "Upgrade") for name in ("results", "circuit", "explanation")),
        *((f"{name}.json", lambda text: text[:200], "cut off") for name in ("results", "explanation")),
        *((f"{name}.csv", lambda text: text[:-9], "cut off") for name in out_folder.TABLES),
        *((f"{name}.csv", without_last_line, "cut off") for name in ("edges", "per_prompt", "comparison")),
        ("curve.csv", lambda text: text.replace("chosen", "taken"), "damaged"),
        ("edges.csv", lambda _: "", "damaged"),
        ("results.json", lambda text: text.replace('"edges"', '"edge"'), "damaged"),
        ("results.json", lambda text: text.replace('"edges": 5', '"edges": null'), "damaged"),
        ("explanation.json", lambda text: text.replace("circuitbook.explanation", "other"), "damaged"),
        ("explanation.json", lambda text: text.replace('"span": "last"', '"span": "lost"'), "damaged"),
    ],
)
def test_a_damaged_folder_gets_one_message_that_names_the_file(folder, name, change, message):
    file = folder / name
    if change is None:
        file.unlink()
    else:
        file.write_text(change(file.read_text("utf-8")), "utf-8")
    with pytest.raises(cb.InputError, match=message) as refusal:
        cb.load_discovery(folder)
    assert name in str(refusal.value)


@given(content=mangling.json_file((STORED / "explanation.json").read_bytes()))
def test_a_mangled_explanation_is_refused_or_can_be_drawn(tmp_path_factory, content):
    file = tmp_path_factory.getbasetemp() / "mangled.json"
    file.write_bytes(content)
    try:
        explanation = read_explanation(file)
    except cb.InputError as error:
        assert "mangled.json" in str(error)
    else:
        assert explanation.summary == json.loads(content)["summary"]
        assert not re.search(r"\b(nan|inf)\b", cb.views.mechanism(explanation).picture())
