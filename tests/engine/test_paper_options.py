"""PEAP's own search, runner and sums over positions."""

import re

import numpy as np
import oracle
import pytest
import tiny
from torch.testing import assert_close

import circuitbook as cb

positions = pytest.mark.parametrize("positional", [False, True])


@pytest.mark.parametrize("family", tiny.DISTINCT)
@positions
@pytest.mark.parametrize("share", [0.03, 0.15])
def test_the_papers_runner_runs_as_its_definition_says(family, positional, share):
    model = tiny.model(family)
    task = tiny.task(model, n=3)
    circuit = tiny.random_circuit(model, task, positional, share)
    expected = oracle.paper_logits(tiny.transformer(family), task, circuit.edges, positional)
    assert_close(cb.evaluate(model, task, circuit, runner="paper").logits, expected, atol=2e-5, rtol=0)


@positions
@pytest.mark.parametrize("reference", ["corrupted", "mean"])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_the_papers_runner_spans_the_same_range(positional, reference, family):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    scores = cb.attribute(model, task, "peap" if positional else "eap")
    curve = cb.faithfulness_curve(model, task, [scores.greedy(0), scores.greedy(1e9)], runner="paper")
    assert curve["normalized"].tolist() == pytest.approx([0, 1])


def test_the_runners_agree_without_positions_and_differ_with_them():
    model = tiny.model("gpt2")
    task = tiny.task(model)
    gaps = []
    for method in ("eap", "peap"):
        circuit = cb.attribute(model, task, method).greedy(400)
        strict, paper = (
            cb.evaluate(model, task, circuit, runner=name).logits for name in ("strict", "paper")
        )
        gaps.append((strict - paper).abs().max())
    assert gaps[0] < 1e-10 < 1e-2 < gaps[1]


def bundles_of(scores, positional):
    """For each pair of nodes, the rows of its edges."""

    def nodes(row):
        if "=>" in row["edge"]:
            return (row["sender"], "in", row["source_span"]), (row["sender"], "out", row["target_span"])
        side = "in" if positional and row["channel"] else "out"
        return (row["sender"], "out", row["source_span"]), (row["receiver"], side, row["source_span"])

    bundles = {}
    for row in scores.to_frame().query("source_span != 'bos'").to_dict("records"):
        bundles.setdefault(nodes(row), []).append(row)
    return bundles


@positions
@pytest.mark.parametrize("budget", [10, 120, 400])
def test_greedy_is_the_papers_search(positional, budget):
    model = tiny.model("gpt2")
    task = tiny.task(model)
    scores = cb.attribute(model, task, "peap" if positional else "eap")
    waiting, taken, best = bundles_of(scores, positional), {}, set()
    inside = {("logits", "out", "end" if positional else "")}
    while True:
        open_now = (pair for pair in waiting if pair[1] in inside)
        pair = max(open_now, key=lambda pair: max(abs(row["score"]) for row in waiting[pair]))
        taken[pair] = waiting.pop(pair)
        inside.add(pair[0])
        reached = {node for node in inside if node[0] == "input"}
        while more := {head for tail, head in taken if tail in reached} - reached:
            reached |= more
        edges = {row["edge"] for (tail, _), rows in taken.items() if tail in reached for row in rows}
        if edges != best and cb.Circuit.from_edges(model, task, edges).size > budget:
            break
        best = edges
    assert set(scores.greedy(budget).edges) == best


@pytest.mark.parametrize("family", ["opt", "gemma2"])
def test_position_totals_are_sums_of_token_level_scores(family):
    model = tiny.model(family)
    frame = tiny.prompts(3, spans=False)
    task = cb.load_task(frame, model)
    expected = []
    for row in range(3):
        by_token = cb.attribute(model, cb.load_task(frame[row : row + 1], model), "peap").to_frame()
        within = by_token[by_token["edge"].str.contains("->")].set_index("edge")["score"]
        sums = [lambda g: g.abs().sum(), lambda g: abs(g.sum()), lambda g: g.abs().max()]
        expected.append(within.groupby(lambda name: re.sub("@.*", "", name)).agg(sums).to_numpy())
    totals = cb.position_totals(model, task).set_index("edge").sort_index()
    np.testing.assert_allclose(totals, np.mean(expected, axis=0), atol=1e-10)


@positions
def test_the_whole_greedy_circuit_is_the_model_once_it_has_its_start_queries(positional):
    model = tiny.model("gpt2")
    task = tiny.task(model)
    circuit = cb.attribute(model, task, "peap" if positional else "eap").greedy(1e9)
    without, whole = (cb.evaluate(model, task, each).kl for each in (circuit, circuit.with_start_queries()))
    assert whole == pytest.approx(0)
    assert (without > 1e-3) == positional
