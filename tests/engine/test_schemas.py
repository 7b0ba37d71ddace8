import itertools
import warnings

import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

import circuitbook as cb
from circuitbook.schema import alignment
from circuitbook.tasks.spans import validate

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|noise):circuitbook.InputWarning")
BARE = ["clean", "corrupted", "answer", "distractor"]


def span_texts(task):
    return task.to_frame().filter(like="span:")


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([("b", [0, 1]), ("a", [2])], "in that order"),
        ([("a", [0, 1, 2])], "must be exactly"),
        ([("a", [1, 0]), ("b", [2])], "without skipping"),
        ([("a", [0, 1]), ("b", [1])], "without skipping"),
        ([("a", [0]), ("b", [1])], "each of the prompt's 3"),
        ([("a", [0]), ("b", [1, 2])], "no other"),
    ],
)
def test_the_validator_names_the_broken_rule(spans, message):
    with pytest.raises(cb.InputError, match=message):
        validate(["a", "b"], spans, 3)


@pytest.mark.parametrize(("family", "tolerance"), [("gpt2", 1e-8), *((f, 1e-5) for f in tiny.DISTINCT[1:])])
def test_saliency_is_gradient_times_input(family, tolerance):
    model, module = tiny.model(family), tiny.transformer(family)
    task = tiny.task(model)
    frame = cb.saliency(model, task)
    for row, pair in enumerate(task.pairs):
        embedding = module.get_input_embeddings()(torch.tensor([pair.clean]))
        logits = module(inputs_embeds=embedding).logits[0, -1]
        [gradient] = torch.autograd.grad(logits[pair.answers] - logits[pair.distractors], embedding)
        expected, ours = (embedding * gradient).detach().norm(dim=-1)[0], frame[frame["prompt"] == row]
        expected = expected[model.start_token is not None :]
        np.testing.assert_allclose(ours["saliency"], expected, atol=tolerance)
        assert ours["salient"].tolist() == (expected.exp() > expected.exp().mean()).tolist()


def test_mixed_lengths_are_aligned_and_each_ioi_name_gets_a_span(gpt2_words):
    given_spans = cb.load_task("ioi", gpt2_words, n=90, keep="all").to_frame()
    spans = span_texts(cb.load_task(given_spans[BARE], gpt2_words))
    for found, name in [
        ("differs1", "first"),
        ("differs2", "second"),
        ("differs3", "subject"),
        ("last", "to"),
    ]:
        assert spans[f"span:{found}"].tolist() == given_spans[f"span:{name}"].tolist()
    assert spans.agg("".join, axis="columns").tolist() == given_spans["clean"].tolist()


def test_a_salient_token_gets_a_span_without_any_corrupted_prompt(monkeypatch):
    def only_w9(model, task, metric):
        rows = [(row, token == "w9") for row in range(len(task)) for token in task.tokens(row)[1:]]
        return pd.DataFrame(rows, columns=["prompt", "salient"])

    monkeypatch.setattr("circuitbook.schema.aligned.saliency", only_w9)
    frame = pd.DataFrame({"clean": ["w1 w9 w2 w0", "w3 w4 w9 w0", "w5 w9 w6 w7 w8 w0"], "answer": " w1"})
    task = cb.load_task(frame, tiny.model("gpt2"), reference="mean")
    assert task.spans == ("gap1", "salient1", "gap2", "last")
    assert span_texts(task).to_numpy().tolist() == [
        ["w1", "w9", "w2", "w0"],
        ["w3 w4", "w9", "", "w0"],
        ["w5", "w9", "w6 w7 w8", "w0"],
    ]


sequences = st.lists(st.tuples(st.integers(0, 3), st.booleans()), max_size=5)


@given(sequences, sequences)
def test_a_match_is_the_best_of_all_alignments(columns, tokens):
    profile = [alignment.Column(((token, 1.0),), float(differs)) for token, differs in columns]

    def score(pairs):
        total = 0
        for c, t in pairs:
            (token, differs), (expected, should) = tokens[t], columns[c]
            total += alignment.ANY_MATCH + alignment.SAME_TOKEN * (token == expected and not differs)
            total += alignment.BOTH_DIFFER * (1 if differs and should else -(differs != should))
        path = [(-1, -1), *pairs, (len(columns), len(tokens))]
        return total + alignment.GAP * sum(b != (a[0] + 1, a[1] + 1) for a, b in itertools.pairwise(path))

    every = (
        list(zip(cs, ts, strict=True))
        for size in range(6)
        for cs in itertools.combinations(range(len(columns)), size)
        for ts in itertools.combinations(range(len(tokens)), size)
    )
    found = alignment.match(profile, alignment.Tokens([t for t, _ in tokens], [d for _, d in tokens]))
    assert score(list(found.items())) == pytest.approx(max(map(score, every)))


@pytest.mark.filterwarnings("ignore:.* repeats row ")
@given(
    st.lists(
        st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=20), min_size=1, max_size=6
    )
)
def test_any_prompts_align_into_spans_that_spell_them(rows):
    clean = [" ".join(f"w{word}" for word, _ in row) for row in rows]
    corrupted = [" ".join(f"{'wt'[differs]}{word}" for word, differs in row) for row in rows]
    model = tiny.model("qwen2")
    frame = pd.DataFrame({"clean": clean, "corrupted": corrupted, "answer": " w1"})
    spans = span_texts(cb.align(model, cb.load_task(frame, model, reference="mean"))).to_numpy()
    assert [" ".join(filter(None, row)) for row in spans] == clean
    assert spans[:, -1].tolist() == [text.split()[-1] for text in clean]


def test_a_saved_circuit_brings_its_alignment_to_new_prompts(tmp_path):
    model = tiny.model("gpt2")
    frame = tiny.prompts(30, spans=False)
    task = cb.load_task(frame, model)
    circuit = cb.load_circuit(cb.attribute(model, task).within(300).save(tmp_path / "circuit.json"))
    alone = cb.load_task(frame[:1], model)
    assert alone.spans != circuit.spans
    assert cb.evaluate(model, alone, circuit).metric == pytest.approx(
        cb.evaluate(model, task[0], circuit).metric
    )
    with pytest.raises(cb.InputError, match="same spans"):
        cb.evaluate(model, tiny.task(model), circuit)


@pytest.mark.parametrize(("name", "counts"), [("ioi", [9, 9, 10]), ("greater_than", [12, 8, 10])])
def test_the_published_schemas_cut_the_same_prompts(gpt2_words, name, counts):
    tasks = [
        cb.load_task(name, gpt2_words, n=40, keep="all", schema=s) for s in ("human", "claude", "claude+mask")
    ]
    assert [len(task.spans) for task in tasks] == counts
    assert tasks[0].pairs == tasks[1].pairs == tasks[2].pairs


@pytest.mark.parametrize("stereotype", ["anti", "pro"])
@pytest.mark.parametrize("referent", ["first", "second"])
def test_winobias_sets_the_stereotype_against_the_right_reading(gpt2_words, stereotype, referent):
    options = {"stereotype": stereotype, "referent": referent, "n": 6, "keep": "all"}
    correct, biased = (
        cb.load_task("winobias", gpt2_words, answer=a, **options) for a in ("correct", "stereotyped")
    )
    assert biased.reference == "mean"
    right, wrong = correct.to_frame(), biased.to_frame()
    assert right["answer"].tolist() == right[f"span:{referent}"].tolist()
    assert wrong["answer"].tolist() == right["distractor" if stereotype == "anti" else "answer"].tolist()


def test_the_word_that_differs_gets_its_span_wherever_a_template_puts_it():
    early, late = "w1 {} w2 w3 w4 w5 w6 w7", "w2 w3 w4 w5 w6 {} w7"
    templates = [early] * 6 + [late] * 2
    words = [f"w{8 + index}" for index in range(8)]
    frame = pd.DataFrame(
        {
            "clean": [each.format(word) for each, word in zip(templates, words, strict=True)],
            "corrupted": [each.format("t1") for each in templates],
            "answer": " w1",
        }
    )
    model = tiny.model("qwen2")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cb.InputWarning)  # a random model is at chance
        task = cb.align(model, cb.load_task(frame, model))
    assert task.to_frame()["span:differs1"].tolist() == words
