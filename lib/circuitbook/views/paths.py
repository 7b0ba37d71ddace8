"""Whole paths for a drawing. A circuit's strongest edges alone would hang in the air, without the weaker
ones that bring them the input and take their output to the logits."""

import heapq
from collections import defaultdict
from typing import Any

Port = tuple[int, str]  # a node's index, and where at it an edge starts or ends


def complete_paths(data: dict[str, Any]) -> tuple[list[int], list[int]]:
    """For each edge, how many of the strongest must show for it to be drawn; and the strongest path."""
    edges, top = data["edges"], len(data["rows"]) - 1
    starts, ends = ([*zip(edges[end], edges[f"{end}Port"], strict=True)] for end in ("source", "target"))
    # As with resistors in series, the best path has few edges and no weak one.
    costs = [1 / max(abs(score or 0), 1e-12) for score in edges["score"]]
    inputs, logits = (
        [(at, "") for at, node in enumerate(data["nodes"]) if node["row"] == row] for row in (0, top)
    )
    ways_in, ways_out = _best_ways(inputs, starts, ends, costs), _best_ways(logits, ends, starts, costs)

    needed = [rank + 1 for rank in range(len(costs))]
    strongest: list[int] = []
    for rank, (start, end) in enumerate(zip(starts, ends, strict=True)):
        if edges["score"][rank] is None:
            continue
        path = [*ways_in.get(start, ()), rank, *reversed(ways_out.get(end, ()))]
        for edge in path:
            needed[edge] = min(needed[edge], rank + 1)
        if not strongest and start in ways_in and end in ways_out:
            strongest = path
    return needed, strongest


def _best_ways(
    origins: list[Port], near: list[Port], far: list[Port], costs: list[float]
) -> dict[Port, tuple[int, ...]]:
    """The edges of the cheapest way from any origin to each port, by Dijkstra's algorithm."""
    leaving = defaultdict(list)
    for edge, port in enumerate(near):
        leaving[port].append(edge)
    ways: dict[Port, tuple[int, ...]] = {}
    queue: list[tuple[float, tuple[int, ...], Port]] = [(0.0, (), port) for port in origins]
    while queue:
        cost, way, port = heapq.heappop(queue)
        if port not in ways:
            ways[port] = way
            for edge in leaving[port]:
                heapq.heappush(queue, (cost + costs[edge], (*way, edge), far[edge]))
    return ways
