"""Circuits and scores on prompts that are laid out otherwise than those that they were found on."""

import json
import random
import warnings
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import tiny

import circuitbook as cb
from circuitbook.circuits import headers
from circuitbook.discovery import EXAMPLE
from circuitbook.schema.layouts import lay_over

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|noise):circuitbook.InputWarning")
TEMPLATES = Path(__file__).parents[1] / "reference"
# A star is a word that differs within the pair, and a bar ends a span.
FIRST = "w1 | * | w2 | w3 | * | w4 | w5"
SECOND = "w6 w7 | * | w0 | | * | w4 | w5"


def frame(template, n=6, spans=None):
    rng, rows = random.Random(0), []
    for _ in range(n):
        filled = "".join(f"x{rng.randrange(8, 16)}" if each == "*" else each for each in template)
        texts = [text.strip() for text in filled.split("|")]
        text = " ".join(filter(None, texts))
        row = {"clean": text.replace("x", "w"), "corrupted": text.replace("x", "t")}
        given = zip(spans, texts, strict=True) if spans else ()
        rows.append(row | {f"span:{name}": each.replace("x", "w") for name, each in given})
    answers = {"answer": [f" w{row}" for row in range(n)], "distractor": " w15"}
    return pd.DataFrame(rows).assign(**answers)


def load(template, spans=None, **options):
    return cb.load_task(frame(template, spans=spans), tiny.model("gpt2"), **options)


@contextmanager
def says(*phrases):
    """One warning about spans, with each of these phrases; or none, given none."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    said = [str(each.message) for each in caught if "span" in str(each.message)]
    assert len(said) == bool(phrases), said
    assert all(phrase in said[0] for phrase in phrases), said


def cuts(task):
    return " | ".join(task.to_frame().filter(like="span:").iloc[0]).replace("  ", " ")


def as_released(item, path):
    """Through a file as the first release wrote it: without patterns, and without a layout of tokens."""
    header = headers.header(type(item).__name__.lower(), item.origin, item.graph)
    layout = {key: header["graph"]["layout"][key] for key in ("profile", "anchors", "gaps")}
    header["graph"]["layout"] = None if item.spans[0] == "t1" else layout
    if isinstance(item, cb.Scores):
        tensors = {"shard_means": item._shard_means, "shard_sizes": item._shard_sizes}
        safetensors.torch.save_file(tensors, path, {"circuitbook": json.dumps(header)})
        return cb.load_scores(path)
    content = json.loads(item.save(path).read_text(encoding="utf-8")) | header
    path.write_text(json.dumps(content), encoding="utf-8")
    return cb.load_circuit(path)


@pytest.fixture(scope="module")
def model():
    return tiny.model("gpt2")


@pytest.fixture(scope="module")
def scores(model):
    return cb.attribute(model, load(FIRST), "peap")


CALLS = {
    "evaluate": lambda model, task, s: cb.evaluate(model, task, s.top(300)).metric,
    "curve": lambda model, task, s: [*cb.faithfulness_curve(model, task, [s.top(99), s.top(300)])["metric"]],
    "ablate": lambda model, task, s: [*cb.ablate(model, task, ["m0@t2"], circuit=s.top(300))["score"]],
    "explain": lambda model, task, s: [*cb.explain(model, task, s.top(300), nodes=2).to_frame()["effect"]],
    "refine": lambda model, task, s: cb.refine(model, task, s, 60, steps=3).indices.tolist(),
    "areas": lambda model, task, s: cb.areas(model, task, s, signed=False).cmd,
}


@pytest.mark.parametrize("call", CALLS)
def test_a_new_template_gives_what_spans_cut_by_hand_give(model, scores, call, monkeypatch):
    monkeypatch.setattr("circuitbook.evaluation.intervals.RESAMPLES", 10)
    with says():
        expected = CALLS[call](model, load(SECOND, scores.spans), scores)
    with says("realigned", "t1 'w1' | t2* ", "t1 'w6 w7' | t2* "):
        assert CALLS[call](model, load(SECOND), scores) == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["scores", "circuit", "control"])
@pytest.mark.parametrize("released", [False, True])
def test_saved_files_are_realigned_too(model, scores, kind, released, tmp_path):
    item = scores if kind == "scores" else scores.top(300)
    read = cb.load_scores if kind == "scores" else cb.load_circuit
    item = as_released(item, tmp_path / "file") if released else read(item.save(tmp_path / "file"))
    circuit = item.top(300) if kind == "scores" else item.random_like() if kind == "control" else item
    with says("realigned"):
        found = cb.evaluate(model, load(SECOND), circuit).metric
    assert found == pytest.approx(cb.evaluate(model, load(SECOND, scores.spans), circuit).metric)
    with says():
        cb.evaluate(model, load(FIRST)[:2], circuit)


def test_a_released_file_that_tells_nothing_of_its_prompts_says_so(model, scores, tmp_path):
    circuit = as_released(scores.top(300).random_like(), tmp_path / "file")
    with says("taken by position"):
        cb.evaluate(model, load(SECOND), circuit)
    with says():
        cb.evaluate(model, load(FIRST), circuit)


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("| * | w2 | w3 | * | w4 | w5", "realigned"),
        ("w1 | * | w2 w9 w9 | w3 | * | w4 w0 | w5", "realigned"),
        ("w1 | * | w3 | | * | | w5", "realigned"),  # the token after a word that differs stays after it
        ("w1 | * * | w2 | w3 | * * | w4 | w5", "realigned"),
        ("w0 w1 | * | w2 | w3 | w9 | w4 | w5", "realigned"),  # by the wording alone
        ("w7 | * | w7 | w7 | * | w7 | w7", None),
        ("w1 | * | w2 | w3 | w9 | w4 | w5", None),  # another corruption
        ("w1 | * | w2 | w3 | * | w4 | *", None),
        ("w7 | w7 | * | w7 | w7 | w7 | w7", "do not fit"),
        ("w7 | * | w7 | w7 | w7 | w7 | w7", "do not fit"),
        ("* | w7 | * | w7 | * | w7 | w7", "do not fit"),
    ],
)
def test_how_other_templates_are_cut_into_a_span_a_token(scores, template, said):
    with says(*filter(None, [said])):
        laid = lay_over(load(template), scores.spans, scores.graph.layout)
    assert laid.schema.counts == load(template, scores.spans).schema.counts, cuts(laid)


def test_prompts_of_another_length_that_do_not_fit_are_refused(model, scores):
    with pytest.raises(cb.InputError, match=r"(?s)do not fit 6 of these 6.*t1 'w1'.*Row 0 is cut as"):
        cb.evaluate(model, load("w7 * w7"), scores.top(300))


def test_token_spans_in_an_exported_table_are_still_realigned(model, scores):
    with says("realigned"):
        cb.evaluate(model, cb.load_task(load(SECOND).to_frame(), model), scores.top(300))


def test_without_corrupted_prompts_the_wording_decides(model):
    def bare(template):
        return cb.load_task(frame(template).drop(columns="corrupted"), model, reference="mean")

    circuit = cb.attribute(model, bare(FIRST), "peap").top(100)
    for template, said in [(FIRST, ()), (f"w0 {FIRST}", ["realigned"]), (SECOND, ["do not fit"])]:
        with says(*said):
            cb.evaluate(model, bare(template), circuit)


def test_templates_that_were_mixed_when_the_circuit_was_found_stay_by_position(model):
    task = cb.load_task(pd.concat([frame(FIRST), frame(SECOND, 2)], ignore_index=True), model)
    circuit = cb.attribute(model, task, "peap").top(300)
    plain = replace(circuit, graph=replace(circuit.graph, layout=None))
    with says():
        assert cb.evaluate(model, task, circuit).metric == cb.evaluate(model, task, plain).metric


def test_circuits_of_two_templates_are_compared_word_for_word(model):
    first = cb.Circuit.from_edges(
        model, load(FIRST), ["input->m0@t2", "a1.h0<v>@t5=>t7", "a1.h0<q>@bos=>t3", "input->m0@t4"]
    )
    second = cb.Circuit.from_edges(
        model, load(SECOND), ["input->m0@t3", "a1.h0<v>@t5=>t7", "a1.h0<q>@bos=>t4", "a0.h1<k>@t2=>t3"]
    )
    shared = {"input->m0@t2", "a1.h0<v>@t5=>t7", "a1.h0<q>@bos=>t3"}
    for combine, expected in [
        (lambda: first & second, shared),
        (lambda: first | second, {*first.edges, "a0.h1<k>@t1=>t2"}),
        (lambda: first - second, {"input->m0@t4"}),
        (lambda: cb.consensus([first, second, second]).core, shared),
    ]:
        with says("realigned"):
            assert set(combine().edges) == expected
    with says("realigned"):
        assert first.overlap(second) == 3 / 5
    with says():
        assert len(first & cb.Circuit.from_edges(model, load(FIRST)[:2], first.edges)) == 4
    with says("do not fit"):
        first & cb.Circuit.from_edges(model, load("w7 w7 * w7 w7 w7 w7"), first.edges)


def test_the_scores_of_edges_that_fall_together_add_up(model, scores):
    theirs = cb.attribute(model, load(SECOND), "peap")
    with says("realigned"):
        agreed = cb.consensus([scores.top(len(scores), prune=False), theirs.top(5)])
    weights = agreed.to_frame().set_index("edge")["weight"]
    expected = (scores["input->m0@t2"] + theirs["input->m0@t3"]) / 2
    assert weights["input->m0@t2"] == pytest.approx(expected)
    assert weights["input->m0@t4"] == pytest.approx(scores["input->m0@t4"])


@pytest.fixture
def aligned(model, monkeypatch):
    """The spans gap1, differs1, gap2, differs2, gap3 and last."""
    monkeypatch.setattr("circuitbook.schema.aligned._masks", lambda m, t, rows, _: [[False] * 99] * len(rows))
    with says():
        return cb.align(model, load(FIRST))


@pytest.mark.parametrize("released", [False, True])
@pytest.mark.parametrize(
    ("template", "said"),
    [("w6 w7 | * | w0 | * | w0 w0 | w7", ()), ("w1 | * * | w2 w3 | * * | w4 | w5", ["realigned"])],
)
def test_aligned_spans_follow_the_words_that_differ(model, aligned, template, said, released, tmp_path):
    circuit = cb.attribute(model, aligned, "peap").top(300)
    circuit = as_released(circuit, tmp_path / "file") if released else circuit
    with says(*said):
        found = cb.evaluate(model, load(template), circuit).metric
    assert found == pytest.approx(cb.evaluate(model, load(template, aligned.spans), circuit).metric)


@pytest.mark.parametrize("template", ["w7 * w7 w7", "* w7 * w7 * w7", "w7 * w7 *"])
def test_aligned_spans_that_do_not_fit_are_shown(aligned, template):
    with says("do not fit 6 of these 6", "gap1 'w1' | differs1* ", "Row 0 is cut as: gap1"):
        lay_over(load(template), aligned.spans, aligned.schema.layout)


def test_an_alignment_that_is_a_guess_says_so(model):
    templates = ["w1 * w2", "w1 * w2 * w3", "w1 * w2 * w3 * w4"]
    with says("are a guess"):
        cb.load_task(pd.concat([frame(each, 2) for each in templates], ignore_index=True), model)


def test_circuits_that_were_aligned_apart_share_a_curve(model, aligned):
    later = cb.align(model, load(SECOND)[:3])
    edges = ["input->a1.h0<v>@differs1", "a1.h0<v>@differs1=>last", "a1.h0->logits@last"]
    circuits = [cb.Circuit.from_edges(model, each, edges) for each in (aligned, later)]
    assert circuits[0] == circuits[1] and circuits[0].graph.layout != circuits[1].graph.layout
    task = load(FIRST)
    circuits += [cb.attribute(model, task, method).top(200) for method in ("peap", "eap")]
    alone = [cb.evaluate(model, task, circuit).metric for circuit in circuits]
    assert cb.faithfulness_curve(model, task, circuits)["metric"].tolist() == pytest.approx(alone)


def test_the_example_has_no_template_that_the_others_spans_miss(gpt2_words):
    task = cb.load_task(EXAMPLE, gpt2_words)
    some = cb.align(gpt2_words, task[:24])
    with says():
        laid = lay_over(task, some.spans, some.schema.layout).to_frame()
    words = [set(row.clean.split()) - set(row.corrupted.split()) for row in laid.itertuples()]
    assert [text.split()[-1] for text in laid["span:differs1"]] == [word.strip(",") for [word] in words]


def test_gpt2s_circuit_carries_over_to_a_template_with_the_names_elsewhere(gpt2):
    first, second = (cb.load_task(TEMPLATES / f"templates-{each}.csv", gpt2) for each in ("first", "second"))
    circuit = cb.attribute(gpt2, first[:4], "peap-ig", steps=3).within(2000)
    with says("realigned", "t2* ' Amy'", "t2* ' Mark'", "t5 ' met'"):
        assert cb.evaluate(gpt2, second[:8], circuit).normalized > 0.4  # by position it is 0.00


def test_the_pieces_of_an_answer_keep_their_spans_when_a_prompt_is_realigned(model):
    def in_pieces(template, spans=None):
        rows = frame(template, spans=spans).drop(columns="distractor").assign(answer=" w1 w2")
        return cb.load_task(rows, model, every_piece=True)

    circuit = cb.attribute(model, in_pieces(FIRST), "peap").top(300)
    expected = cb.evaluate(model, in_pieces(SECOND, circuit.spans[:-2]), circuit).metric
    with says("6 of these 6 prompts", "realigned"):
        assert cb.evaluate(model, in_pieces(SECOND), circuit).metric == pytest.approx(expected)
