"""Carry a circuit's edges over to another's spans, where both have a span a token but other templates."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.circuits.graph import Graph
from circuitbook.errors import warn
from circuitbook.schema import cutting
from circuitbook.schema.alignment import Tokens
from circuitbook.schema.layouts import REMEDY, shown
from circuitbook.tasks.spans import Layout, is_by_token, own_names


def edge_map(theirs: Graph, ours: Graph) -> Int[Tensor, " edge"] | None:
    """Our index of each of their edges, for two graphs with the same spans' names. None if it is the same."""
    source, target, names = theirs.layout, ours.layout, own_names(ours.spans or ())
    if source is None or target is None or source == target or not source.patterns or not target.patterns:
        return None
    if not is_by_token(names):
        return None  # the names of aligned spans say which words differ
    differs = [span in source.patterns[0] for span in range(len(names))]
    ids = [column.tokens[0][0] if column.tokens else -1 for column in source.profile]
    counts, verdict = cutting.fit(target, Tokens(ids, differs[:-1], differs[-1]), by_token=True)
    if verdict == "kept":
        return None
    both = f"A star marks where a pair differs.\n  {_example(names, target)}\n  {_example(names, source)}\n"
    if verdict == "misfit":
        warn(
            "The spans of one circuit do not fit the other's prompts, so edges of one name can stand for "
            f"different words. {both}{REMEDY}"
        )
        return None
    warn(
        "These circuits were found on prompts that are laid out differently, so the edges were realigned to "
        f"the first one's spans, by the words that differ within each pair and by the wording. {both}"
        "If that is not meant, give both sets of prompts the same span: columns."
    )
    return _moved(ours, (ours.spans or ()).index(names[0]) + 1, counts)


def moved_scores(scores: Float[Tensor, " edge"], places: Int[Tensor, " edge"]) -> Float[Tensor, " edge"]:
    """Edges that fall together add up, and one that no score reaches has none."""
    known = ~scores.isnan()
    empty = torch.full_like(scores, torch.nan)
    return empty.scatter_reduce_(0, places[known], scores[known], "sum", include_self=False)


def _example(names: Sequence[str], layout: Layout) -> str:
    return shown(names, layout.example or ["?"] * len(names), layout.patterns[0])


def _moved(graph: Graph, first: int, counts: Sequence[int]) -> Int[Tensor, " edge"]:
    """Each edge's index once the spans from `first` on have been gathered, `counts` at a time."""
    spans, own = torch.arange(graph.n_spans + 1), slice(first, first + len(counts))
    spans[own] = spans[own].repeat_interleave(torch.tensor(counts))
    per_span, per_head = len(graph.connections), len(graph.crossings)
    within = (spans[1:, None] - 1) * per_span + torch.arange(per_span)
    order = graph.crossable.flatten().cumsum(0).view_as(graph.crossable) - 1
    channel, target, source = graph.crossings.T
    heads = torch.arange(graph.n_layers * graph.n_heads)[:, None]
    crossing = graph.n_within + heads * per_head + order[channel, spans[target], spans[source]]
    return torch.cat([within.flatten(), crossing.flatten()])
