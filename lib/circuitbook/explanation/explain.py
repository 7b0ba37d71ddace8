"""Explain a circuit.

1. Score the edges with `peap`, and take the circuit's strongest nodes (`routes.py`).
2. Ablate each of them exactly, in the whole model and inside the circuit.
3. See where each looks, and read what it writes through the unembedding (`activity.py`).
4. Put the nodes that do the same thing into groups (`grouping.py`), and ablate each group.
5. Put the measurements into words (`wording.py`).
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
import pandas as pd

from circuitbook.attribution.methods import attribute
from circuitbook.batching.reference import keeping_runs
from circuitbook.circuits import nodes as node_sets
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.graph import CHANNELS
from circuitbook.errors import InputError, warn, whole_number
from circuitbook.evaluation.ablation import ablate
from circuitbook.evaluation.faithfulness import faithfulness_curve, fit_circuits
from circuitbook.evaluation.report import Report
from circuitbook.explanation import grouping, wording
from circuitbook.explanation.activity import ANSWER, DISTRACTOR, Place, observe, spans_holding
from circuitbook.explanation.explanation import LOGITS, Example, Explanation, Flow, Group, Measurements, Node
from circuitbook.explanation.grouping import Measured
from circuitbook.explanation.routes import by_strength, crossing_scores, routes
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Metric, MetricFunction, choose_metric, kl
from circuitbook.tasks.task import Task, token_texts

FEWEST_DRAWN, MOST_DRAWN, WORTH_DRAWING = 3, 7, 0.1  # groups; and a share of the gap
NEGLIGIBLE = 0.03  # an effect under this share of the gap between the model and no circuit has no sign
FEEDS = 3


@keeping_runs()
def explain(
    model: Model,
    task: Task,
    circuit: Circuit,
    *,
    nodes: int = 60,
    groups: Mapping[str, Iterable[str]] | None = None,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
) -> Explanation:
    """Measure what a circuit's strongest nodes do, group them, and say it in words.

    Args:
        nodes: How many nodes to explain. A head that acts at two spans counts twice.
        groups: Groups of your own, as in `{"name movers": ["a9.h6", "a9.h9@to"]}`. Their nodes are explained
            however weak they are, and the other nodes are grouped as usual.
        metric, batch_size: As for `attribute`.
    """
    task, count = fit_circuits(model, task, [circuit]), whole_number("nodes", nodes, least=1)
    # A span can be empty in every prompt, and then the nodes there never run.
    filled = [span for span, *counts in zip(task.spans, *task.schema.counts, strict=True) if any(counts)]
    present = [node for node in circuit.nodes if node.partition("@")[2] in ("", *filled)]
    if not present:
        raise InputError(
            "This circuit uses no head or MLP, so there is nothing to explain. Take a larger one."
        )
    given = _own_groups(circuit, task, present, {} if groups is None else groups)
    chosen_metric = choose_metric(metric, task)
    if chosen_metric.function is kl:
        raise InputError(
            "kl is at its peak in the whole model, so it cannot say which way a node pushes. "
            "Explain the circuit with another metric."
        )
    scores = attribute(model, task, "peap", metric=metric, batch_size=batch_size)
    edges = routes(circuit, scores)
    edges = edges[edges["span"].isin(filled)]
    ranking = by_strength(edges)
    own = {name: _explained(listed, ranking, count) for name, listed in given.items()}
    named = {node: name for name, members in own.items() for node in members}
    table = ranking[(np.arange(len(ranking)) < count) | ranking.index.isin(named)]

    two = [circuit, circuit.without(ranking.index.difference(table.index))]
    curve = faithfulness_curve(model, task, two, metric=metric, batch_size=batch_size, reports=True)
    report, alone = curve["report"]
    run = partial(ablate, model, task, metric=metric, batch_size=batch_size)
    effects, needed = run(table.index), run(table.index, circuit=circuit)
    gap = abs(report.full - report.empty)
    noise = np.fmax(2 * effects["stderr"], NEGLIGIBLE * gap)
    signs = np.sign(effects["score"]) * (effects["score"].abs() > noise)

    places = [_place(name, task.spans.index(span) + 1) for name, span in table["span"].items()]
    activities = observe(model, task, places, chosen_metric, batch_size, pooled=circuit.spans is None)
    takes_from = crossing_scores(scores)[:, :, CHANNELS.index("v"), :, 1:].abs().argmax(-1)
    sources = [int(takes_from[place.layer, place.head or 0, place.span]) for place in places]
    columns = (table["strength"], table["net"], effects["score"], needed["score"], signs.astype(int), sources)
    measured = [Measured(*each) for each in zip(table.index, places, activities, *columns, strict=True)]

    members = {name: [node for node in measured if named.get(node.name) == name] for name in own}
    for found in grouping.group([node for node in measured if node.name not in named]):
        members[wording.name(found, task.spans, taken=members)] = found
    joint = _together(members, run, circuit)
    main = _main(joint.abs().max(axis="columns") / gap, list(own))
    example = task[_example_row(task, report, [members[name] for name in main])]
    holding = spans_holding(model, example)
    favourites = _favourites(model, example, members, chosen_metric)
    grouped = _groups(members, joint, main, task.spans, holding, favourites)
    group_of = {node.name: name for name, each in members.items() for node in each}
    flows = _flows(edges, group_of)
    twin = example.to_frame()["corrupted"][0] if task.reference == "corrupted" else None
    words = wording.Words(_example(example), members, grouped, flows, report, holding, frozenset(own), twin)
    return Explanation(
        words.summary(),
        words.coverage(len(table), len(ranking), alone.normalized),
        alone.normalized,
        report.normalized,
        Measurements(
            tuple(_row(node, task.spans, edges, group_of[node.name]) for node in measured),
            tuple(
                replace(each, caption=words.caption(each), paragraph=words.paragraph(each))
                for each in grouped
            ),
            flows,
            words.example,
        ),
    )


def _own_groups(
    circuit: Circuit, task: Task, present: list[str], groups: Mapping[str, Iterable[str]]
) -> dict[str, list[list[str]]]:
    """For each name that a group lists, the circuit's nodes that go by it."""
    if not isinstance(groups, Mapping) or not all(isinstance(name, str) and name.strip() for name in groups):
        raise InputError("Give groups as names and their nodes: {'name movers': ['a9.h6', 'a9.h9']}.")
    found, absent = {}, []
    owners: dict[str, str] = {}
    for name, listed in groups.items():
        if not (listed := node_sets.as_list(listed)):
            raise InputError(f"The group {name!r} has no nodes. Name at least one, such as 'a1.h0'.")
        node_sets.locate(circuit.graph, listed, task.spans)  # refuses an unknown name
        names = listed if circuit.spans else [each.partition("@")[0] for each in listed]
        matches = [[node for node in present if each in (node, node.partition("@")[0])] for each in names]
        absent += [each for each, nodes in zip(listed, matches, strict=True) if not nodes]
        for node in (node for nodes in matches for node in nodes):
            if owners.setdefault(node, name) != name:
                raise InputError(f"{node} is in both {owners[node]!r} and {name!r}. Put it in one group.")
        if any(matches):
            found[name] = [nodes for nodes in matches if nodes]
    if absent:
        them = "it" if len(absent) == 1 else "them"
        warn(f"The circuit does not use {', '.join(absent)}, so the explanation leaves {them} out.")
    return found


def _explained(listed: list[list[str]], ranking: pd.DataFrame, count: int) -> list[str]:
    """A head that is named without a span is explained where it is strongest, and wherever it is strong."""
    ranks = [sorted(ranking.index.get_indexer(nodes)) for nodes in listed]
    return [ranking.index[rank] for each in ranks for rank in each if rank < count or rank == each[0]]


def _place(name: str, span: int) -> Place:
    layer, *head = map(int, re.findall(r"\d+", name.partition("@")[0]))
    return Place(layer, head[0] if head else None, span)


def _together(
    members: Mapping[str, list[Measured]], run: Callable[..., pd.DataFrame], circuit: Circuit
) -> pd.DataFrame:
    """Each group's `effect`, `needed` and `direct`. A group of one has been ablated already."""
    rows = [
        (each[0].effect, each[0].needed, sum(node.activity.direct for node in each))
        for each in members.values()
    ]
    joint = pd.DataFrame(rows, index=list(members), columns=["effect", "needed", "direct"])
    if several := {name: [node.name for node in each] for name, each in members.items() if len(each) > 1}:
        for column, inside in [("effect", None), ("needed", circuit)]:
            joint.loc[list(several), column] = run(several.values(), circuit=inside)["score"].to_numpy()
    return joint


def _main(shares: pd.Series, own: list[str]) -> list[str]:
    """The user's groups, and then those that move the metric most."""
    others = shares.drop(own).sort_values(ascending=False, kind="stable")
    count = np.clip(len(own) + (others >= WORTH_DRAWING).sum(), FEWEST_DRAWN, MOST_DRAWN)
    return [*own, *others.index[: max(0, count - len(own))]]


def _example_row(task: Task, report: Report, drawn: Sequence[list[Measured]]) -> int:
    """A short prompt that the model gets right, with tokens wherever the figure needs them."""
    needed = {each[0].place.span - 1 for each in drawn} | {grouping.target_of(each) for each in drawn}
    tops = report.per_prompt["full_top_token"]

    def faults(row: int) -> tuple[int, bool, int]:
        pair, counts = task.pairs[row], task.schema.counts[row]
        empty = sum(not count for span, count in enumerate(counts) if span in needed)
        return empty, tops[row] not in token_texts(task, pair.answers), len(pair.clean)

    return min(range(len(task)), key=faults)


def _example(task: Task) -> Example:
    """The spans are cut from the whole text. Decoded alone, one can lose its space or half a character."""
    (pair,), (counts,), decode = task.pairs, task.schema.counts, task.tokenizer.decode
    tokens = pair.clean[task.start_token is not None :]
    text = decode(tokens)
    starts = [len(decode(tokens[:start]).rstrip("\ufffd")) for start in accumulate(counts[:-1], initial=0)]
    texts = {span: text[a:b] for span, (a, b) in zip(task.spans, pairwise([*starts, None]), strict=True)}
    return Example(texts, tuple(token_texts(task, pair.answers)), tuple(token_texts(task, pair.distractors)))


def _favourites(
    model: Model, example: Task, members: Mapping[str, list[Measured]], metric: Metric
) -> dict[str, int]:
    """For each group whose target varies, the span that its leader looks at most in the example."""
    leaders = {name: each[0].place for name, each in members.items() if grouping.varies(each)}
    seen = observe(model, example, list(leaders.values()), metric, None, pooled=False) if leaders else []
    spans = [each.attention[: len(example.spans)] for each in seen]
    return {name: int(each.argmax()) for name, each in zip(leaders, spans, strict=True) if each.max() > 0}


def _groups(
    members: Mapping[str, list[Measured]],
    joint: pd.DataFrame,
    main: Sequence[str],
    spans: Sequence[str],
    holding: list[list[int | None]],
    favourites: Mapping[str, int],
) -> list[Group]:
    """The main groups and then the others, each in the order in which they act."""
    groups = []
    for name, nodes in members.items():
        span, target = nodes[0].place.span - 1, grouping.target_of(nodes)
        source = None if target is None else favourites.get(name, holding[span][target])
        depths = [node.place.layer + (node.place.head is None) / 2 for node in nodes]
        group = Group(
            name,
            tuple(node.name for node in nodes),
            span=spans[span],
            looks_at=None if source is None else spans[source],
            layer=depths[0] if nodes[0].place.layer == 0 else grouping.weighted_mean(nodes, depths),
            **joint.loc[name].to_dict(),
            writes_logits=nodes[0].writes_logits,
            main=name in main,
        )
        groups.append(group)
    return sorted(groups, key=lambda group: (not group.main, spans.index(group.span), group.layer))


def _flows(edges: pd.DataFrame, group_of: Mapping[str, str]) -> tuple[Flow, ...]:
    """Strongest first. No group has the empty name, so here it stands for the logits."""
    ends = [edges["source"].map(group_of), edges["target"].map({**group_of, LOGITS: ""}), edges["channel"]]
    totals = edges["score"].groupby(ends).sum().sort_values(key=abs, ascending=False, kind="stable")
    return tuple(
        Flow(source, target or None, channel, score)
        for (source, target, channel), score in totals.items()
        if source != target
    )


def _row(node: Measured, spans: Sequence[str], edges: pd.DataFrame, group: str) -> Node:
    fed = (
        edges[edges["source"] == node.name]
        .groupby(["receiver", "channel"])["score"]
        .sum()
        .abs()
        .nlargest(FEEDS)
    )
    attention, looks = node.activity.attention, grouping.target_of([node]) is not None
    most = int(attention[: len(spans)].argmax())
    on_span, on_answer, on_distractor = (
        float(attention[i]) if looks else None for i in (most, ANSWER, DISTRACTOR)
    )
    return Node(
        node=node.name.partition("@")[0],
        span=spans[node.place.span - 1],
        effect=node.effect,
        needed=node.needed,
        direct=node.activity.direct,
        attends_to=spans[most] if looks else None,
        attention=on_span,
        on_answer=on_answer,
        on_distractor=on_distractor,
        promotes=wording.promotes(node, spans),
        feeds=", ".join(f"{receiver}<{channel}>" if channel else receiver for receiver, channel in fed.index),
        group=group,
    )
