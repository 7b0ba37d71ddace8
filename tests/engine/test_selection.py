import json
import re
from dataclasses import replace
from functools import cache

import oracle
import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.circuits import names, selection
from circuitbook.circuits.graph import Graph


@cache
def scored(positional, reference="corrupted"):
    model = tiny.model("gpt2")
    task = tiny.task(model, reference=reference)
    return model, task, cb.attribute(model, task, "peap" if positional else "eap")


def ends(name, positional):
    """The nodes that an edge joins, from its name alone."""
    nodes, _, place = name.partition("@")
    if "=>" in place:
        source, target = place.split("=>")
        return (nodes, target if "<q>" in nodes else source), (nodes[:-3], target)
    sender, receiver = nodes.split("->")
    return (sender, place), (receiver if positional else receiver.partition("<")[0], place)


def pruned_by_hand(names, positional, reference):
    links = {name: ends(name, positional) for name in names}
    while True:
        fed, heard = {head for _, head in links.values()}, {tail for tail, _ in links.values()}
        kept = {
            name: (tail, head)
            for name, (tail, head) in links.items()
            if (reference != "corrupted" or tail[0] == "input" or tail in fed)
            and (head in heard or head == ("logits", "end" if positional else ""))
        }
        if kept == links:
            return set(kept)
        links = kept


def size_by_hand(names, task, positional):
    """Count token-level edges one by one."""
    heads = {head for name in names for head in re.findall(r"a\d+\.h\d+", name)}
    places, total = [name.partition("@")[2] for name in names], 0
    for spans in oracle.token_spans(task):
        pairs = [f"{source}=>{target}" for t, target in enumerate(spans) for source in spans[: t + 1] if t]
        if positional:
            total += sum((pairs if "=>" in place else spans).count(place) for place in places)
        else:
            total += len(names) * (len(spans) - 1) + len(heads) * sum(1 if "bos" in p else 3 for p in pairs)
    return total / len(task)


@given(
    st.booleans(), st.sampled_from(["corrupted", "mean"]), st.floats(0, 0.6), st.randoms(use_true_random=True)
)
def test_pruning_and_size_agree_with_counting_by_hand(positional, reference, share, rng):
    model, task, scores = scored(positional, reference)
    names = rng.sample(scores.to_frame()["edge"].tolist(), 1 + int(share * len(scores)))
    circuit = cb.Circuit.from_edges(model, task, names)
    assert set(circuit.edges) == set(names)
    assert circuit.size == pytest.approx(size_by_hand(names, task, positional))
    assert set(circuit.prune().edges) == pruned_by_hand(names, positional, reference)


@pytest.mark.parametrize("positional", [False, True])
@pytest.mark.parametrize("budget", [0, 3, 20, 150, 400])
def test_within_takes_the_longest_prefix_by_density_that_fits_after_pruning(positional, budget):
    _, task, scores = scored(positional)
    frame = scores.to_frame().query("score != 0")
    ranking = frame.loc[
        (frame["score"].abs() / frame["cost"]).sort_values(ascending=False).index, "edge"
    ].tolist()
    best = set()
    for length in range(len(ranking) + 1):
        candidate = pruned_by_hand(ranking[:length], positional, "corrupted")
        if candidate != best and size_by_hand(list(candidate), task, positional) > budget + 1e-9:
            break
        best = candidate
    assert set(scores.within(budget).edges) == best


def test_top_ranks_by_magnitude_unless_signed_and_records_which():
    frame = (scores := scored(False)[2]).to_frame()
    by_magnitude, by_score = scores.top(20, prune=False), scores.top(20, signed=True, prune=False)
    assert set(by_magnitude.edges) == set(frame.loc[frame["score"].abs().nlargest(20).index, "edge"])
    assert set(by_score.edges) == set(frame.nlargest(20, "score")["edge"]) != set(by_magnitude.edges)
    assert (by_magnitude.rule["ranked_by"], by_score.rule["ranked_by"]) == ("magnitude", "score")


@pytest.mark.parametrize("positional", [False, True])
def test_a_circuit_and_its_complement_share_out_the_graph(positional):
    scores = scored(positional)[2]
    circuit = scores.top(40)
    assert sorted(circuit.edges + circuit.complement().edges) == sorted(scores.to_frame()["edge"])
    assert circuit.complement().complement() == circuit


@pytest.mark.parametrize("positional", [False, True])
def test_a_random_circuit_has_about_the_same_size_after_pruning(positional):
    circuit = scored(positional)[2].within(500)
    baseline = circuit.random_like(seed=1)
    assert baseline == baseline.prune() == circuit.random_like(seed=1)
    assert baseline not in (circuit, circuit.random_like(seed=2))
    assert 0.95 * circuit.size <= baseline.size <= circuit.size + 1e-6


@pytest.mark.parametrize(("method", "value"), [("top", -1), ("top", 2.5), ("within", -1), ("within", "9")])
def test_impossible_sizes_are_refused(method, value):
    with pytest.raises(cb.InputError, match="must be"):
        getattr(scored(False)[2], method)(value)


def test_shuffled_scores_are_the_same_values_on_other_edges():
    scores = scored(True)[2]
    ours, dealt = scores.to_frame(), scores.shuffled(1).to_frame()
    assert dealt["score"].tolist() == pytest.approx(ours["score"].tolist())
    assert (dealt["edge"] == ours["edge"]).mean() < 0.05


@pytest.mark.parametrize("positional", [False, True])
def test_the_view_of_a_circuit_holds_its_edges(positional, tmp_path):
    circuit = scored(positional)[2].top(60)
    cb.views.circuit(circuit).save(tmp_path / "circuit.html")
    page = (tmp_path / "circuit.html").read_text(encoding="utf-8")
    names = json.JSONDecoder().raw_decode(page[page.index('"name":["') + len('"name":') :])[0]
    assert names == circuit.edges


def test_a_shard_has_the_scores_of_its_own_prompts():
    model = tiny.model("gpt2")
    task = tiny.task(model, 18)
    shards = cb.attribute(model, task, "eap").shards()
    assert [shard.origin.prompts for shard in shards] == [2, 2] + [1] * 14
    assert_close(shards[1].values, cb.attribute(model, task[1::16], "eap").values)


@pytest.mark.filterwarnings("error::circuitbook.InputWarning")
@pytest.mark.parametrize("spans", [None, tuple("abcd")])
def test_a_small_circuit_gets_a_control_of_its_size(spans):
    """In a graph of many heads, where the plain prefix of a random ranking often stops far short."""
    tokens, pairs = ((1.0,) * 4, ((1.0,) * 4,) * 4) if spans else ((4.0,), ((10.0,),))
    graph = Graph(6, 6, spans, True, tokens, pairs, None)
    chosen = (
        torch.arange(len(graph))[-20:] if spans else names.locate(graph, [f"m{n}->logits" for n in range(6)])
    )
    circuit = cb.Circuit(graph, scored(True)[2].origin, {}, chosen, torch.zeros(len(graph)))
    short = 0
    for seed in range(8):
        control = circuit.random_like(seed)
        assert control == control.prune()
        assert 0.95 * circuit.size <= control.size <= circuit.size
        ranking = torch.randperm(len(graph), generator=torch.Generator().manual_seed(seed))
        prefix = replace(circuit, indices=selection.longest_prefix(graph, ranking, circuit.size, "corrupted"))
        short += prefix.size < 0.95 * circuit.size
        assert control == prefix or prefix.size < 0.95 * circuit.size
    assert short


def test_a_control_that_cannot_reach_the_size_says_so():
    model, task, _ = scored(False)
    circuit = cb.Circuit.from_edges(model, task, ["a0.h0->logits"])  # it has no way in, so it is cheap
    with pytest.warns(cb.InputWarning, match="weak a control"):
        assert circuit.random_like(1).size < 0.95 * circuit.size


def test_by_node_counts_a_head_once_where_a_sum_by_sender_counts_it_twice():
    model = tiny.model("gpt2", twin_distance=1e-4)
    task = tiny.task(model)
    scores, exact = cb.attribute(model, task, "peap"), cb.ablate(model, task, ["a0.h1"])["score"].item()
    assert scores.by_node().groupby("node")["score"].sum()["a0.h1"] == pytest.approx(exact, rel=0.01)
    assert scores.to_frame().groupby("sender")["score"].sum()["a0.h1"] == pytest.approx(2 * exact, rel=0.01)
