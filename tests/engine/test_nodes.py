"""Ablation against hooks on transformers' own modules, and circuits made of nodes."""

import random

import numpy as np
import pandas as pd
import pytest
import torch

import circuitbook as cb
from engine import hooked, tiny

REFERENCES = ("corrupted", "mean", "zero")
NODES = [name for layer in (0, 1) for name in (*(f"a{layer}.h{head}" for head in range(4)), f"m{layer}")]
PLACED = [f"{node}@{span}" for node in NODES for span in tiny.SPANS]
ITEMS = [
    "a1.h3",
    "m0",
    "a0.h1",
    "m1@end",
    "a0.h2@b",
    "m0@c",
    ["a0.h0@a", "a0.h3", "m1"],
    ["a1.h0@end", "a0.h1@c"],
]


def listed(item):
    return [item] if isinstance(item, str) else item


@pytest.fixture(scope="module")
def model():
    return tiny.model("gpt2")


@pytest.fixture(scope="module")
def task(model):
    return tiny.task(model)


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("family", [*tiny.FAMILIES, *tiny.VARIANTS])
def test_ablation_equals_hooks_in_the_model_and_in_the_circuit_of_all_nodes(family, reference):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    run = hooked.Ablator(tiny.transformer(family), task)
    intact = run.logit_diffs([])
    expected = np.stack([intact - run.logit_diffs(listed(item)) for item in ITEMS])
    assert np.abs(expected.mean(1)).min() > 1e-4
    for circuit in (None, *(cb.Circuit.from_nodes(model, task, each) for each in (NODES, PLACED))):
        frame = cb.ablate(model, task, ITEMS, circuit=circuit, batch_size=4)
        assert frame["node"].tolist() == [", ".join(listed(item)) for item in ITEMS]
        assert frame["score"].to_numpy() == pytest.approx(expected.mean(1), abs=1e-5)
        assert frame["stderr"].to_numpy() == pytest.approx(expected.std(1, ddof=1) / 6**0.5, abs=1e-5)


def test_ablation_equals_hooks_on_gpt2_where_the_twins_begin_alike(gpt2):
    task, items = cb.load_task("ioi", gpt2, n=3), ["a9.h9", "m0@subject", "a0.h1@opening", ["a8.h6@to", "m2"]]
    run = hooked.Ablator(gpt2.module, task)
    intact = run.logit_diffs([])
    expected = [(intact - run.logit_diffs(listed(item))).mean() for item in items]
    assert cb.ablate(gpt2, task, items)["score"].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("positional", [False, True])
def test_ablation_in_a_circuit_is_the_circuit_without_the_node(model, positional, reference):
    task = tiny.task(model, reference=reference)
    circuit = tiny.random_circuit(model, task, positional, 0.7)
    items = [item for item in ITEMS if positional or "@" not in str(item)]
    curve = cb.faithfulness_curve(model, task, [circuit, *map(circuit.without, items)])["metric"]
    scores = cb.ablate(model, task, items, circuit=circuit)["score"]
    assert scores.tolist() == pytest.approx((curve[0] - curve[1:]).tolist(), abs=1e-9)
    assert scores.abs().max() > 0.01


@pytest.mark.parametrize("method", ["eap", "peap"])
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "qwen3"])
def test_scores_by_node_approach_ablation_as_the_twins_draw_near(family, method):
    model = tiny.model(family, twin_distance=1e-4)
    task = tiny.task(model)
    frame = cb.attribute(model, task, method).by_node()
    names = (frame["node"] + "@" + frame["span"]).str.rstrip("@")
    exact = cb.ablate(model, task, names)
    assert sorted(names) == sorted(PLACED if method == "peap" else NODES)
    assert frame["score"].abs().is_monotonic_decreasing
    for column in ("score", "stderr"):
        assert (frame[column] - exact[column]).abs().max() < 0.01 * exact[column].abs().max()


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize("family", ["gpt2", "gpt_neox", "qwen3"])
def test_a_circuit_of_nodes_is_the_model_with_all_others_ablated(family, reference):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    run = hooked.Ablator(tiny.transformer(family), task)
    for every in (NODES, PLACED):
        kept = random.Random(0).sample(every, len(every) // 2)
        circuit = cb.Circuit.from_nodes(model, task, kept)
        expected = run.logit_diffs([name for name in every if name not in kept])
        assert cb.evaluate(model, task, circuit).per_prompt["metric"].to_numpy() == pytest.approx(
            expected, abs=1e-5
        )
        assert circuit.nodes == [name for name in every if name in kept]
        assert circuit.without(kept[2:]) == cb.Circuit.from_nodes(model, task, kept[:2])
        assert len(cb.Circuit.from_nodes(model, task, every).complement()) == 0


def test_a_head_at_a_span_keeps_its_attention_and_reads_what_is_listed(model, task):
    edges = set(cb.Circuit.from_nodes(model, task, ["a1.h0@c", "a0.h1@a"], mlps=True).edges)
    assert {"a1.h0<q>@bos=>c", "a1.h0<k>@a=>c", "a0.h1->a1.h0<v>@a", "m0->a1.h0<k>@b", "m0->m1@end"} <= edges
    assert not {"a1.h0<v>@a=>b", "a0.h1->a1.h0<q>@a", "a0.h1->a1.h0<v>@b", "input->a1.h0<k>@end"} & edges


@pytest.mark.parametrize("positional", [False, True])
def test_circuits_combine_as_their_sets_of_edges_do(model, task, positional, tmp_path):
    a, b = (tiny.random_circuit(model, task, positional, 0.3, seed) for seed in (0, 1))
    ours, theirs = set(a.edges), set(b.edges)
    assert [set(each.edges) for each in (a & b, a | b, a - b)] == [
        ours & theirs,
        ours | theirs,
        ours - theirs,
    ]
    assert a.overlap(b) == len(ours & theirs) / len(ours | theirs)
    assert (a - a).overlap(b - b) == 1
    assert cb.load_circuit(((a | b).without("m0")).save(tmp_path / "c.json")) == (a | b).without("m0")


def test_a_union_takes_a_missing_score_from_the_other_side(model, task):
    scored = cb.attribute(model, task, "eap").top(5, prune=False)
    given = cb.Circuit.from_edges(model, task, scored.edges[:1])
    assert (given | scored).to_frame()["score"].tolist() == scored.to_frame()["score"].tolist()


@pytest.mark.parametrize("method", ["eap", "peap"])
def test_scores_from_a_frame_select_as_the_original_ones(model, task, method, tmp_path):
    scores = cb.attribute(model, task, method)
    frame = scores.to_frame()
    again = cb.Scores.from_frame(model, task, frame.sample(frac=1, random_state=0))
    assert again.within(60) == scores.within(60)
    some = cb.load_scores(cb.Scores.from_frame(model, task, frame.head(3)).save(tmp_path / "s"))
    assert some.to_frame(4)["score"].tolist() == [*frame["score"][:3], 0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, t: cb.ablate(m, t, ["a1.h9"]), "Did you mean 'a1.h3'"),
        (lambda m, t: cb.ablate(m, t, ["L1H2"]), "Did you mean 'a1.h2'"),
        (lambda m, t: cb.ablate(m, t, ["MLP 0"]), "Did you mean 'm0'"),
        (lambda m, t: cb.ablate(m, t, ["input"]), "A node is a head"),
        (lambda m, t: cb.ablate(m, t, ["m0@edn"]), "Did you mean 'end'"),
        (lambda m, t: cb.ablate(m, t, [[]]), "no nodes"),
        (lambda m, t: cb.ablate(m, t, [(1, 2)]), "name of a node"),
        (lambda m, t: cb.Circuit.from_nodes(m, t, ["m0@ends"]), "Did you mean 'end'"),
        (lambda m, t: tiny.every_edge(m, t, False).without(["m0@end"]), "no positions"),
        (lambda m, t: tiny.every_edge(m, t, False) & tiny.every_edge(m, t, True), "without_positions"),
        (lambda m, t: tiny.every_edge(m, t, False) - ["m0"], "circuit.without"),
        (lambda m, t: tiny.every_edge(m, t, False) | other_models_circuit(), "different models"),
        (lambda m, t: from_rows(m, t, [("input->m0", 1), ("input->m0", 2)]), "listed twice"),
        (lambda m, t: from_rows(m, t, [("input->m0", torch.nan)]), "no finite number"),
        (lambda m, t: from_rows(m, t, [("m0->input", 1)]), "no edge 'm0->input'"),
        (lambda m, t: cb.Scores.from_frame(m, t, pd.DataFrame({"edge": []})), "one `score`"),
    ],
)
def test_a_slip_gets_its_remedy(model, task, call, message):
    with pytest.raises(cb.InputError, match=message):
        call(model, task)


def from_rows(model, task, rows):
    return cb.Scores.from_frame(model, task, pd.DataFrame(rows, columns=["edge", "score"]))


def other_models_circuit():
    model = tiny.model("llama")
    return tiny.every_edge(model, tiny.task(model), False)
