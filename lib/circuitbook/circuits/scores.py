"""A score for every edge, and the ways of cutting a circuit from them."""

import json
import numbers
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import safetensors.torch
import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.circuits import eap_ig, headers, names, selection
from circuitbook.circuits.circuit import FORMATS, Circuit
from circuitbook.circuits.graph import Graph, graph_for
from circuitbook.circuits.greedy import greedy_steps
from circuitbook.circuits.origin import Origin, origin_of
from circuitbook.errors import InputError, unknown, warn, whole_number
from circuitbook.models.model import Model
from circuitbook.storage import PathLike, expanded, read_bytes, write_atomically
from circuitbook.tasks.task import Task, check_pairing

SHARDS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Scores:
    """Each edge's effect on the metric, as a mean over prompts. An edge that helps is positive.

    Prompt i belongs to shard i mod 16. The shards' means give errors without a score for every prompt.
    """

    graph: Graph
    origin: Origin
    _shard_means: Float[Tensor, "shard edge"]
    _shard_sizes: Int[Tensor, " shard"]

    @classmethod
    def from_frame(cls, model: Model, task: Task, frame: pd.DataFrame) -> "Scores":
        """The scores of a method of your own, from the columns `edge` and `score`. Other edges score zero.

        They have positions if the names have spans, and no standard errors.
        """
        check_pairing(model, task)
        if not isinstance(frame, pd.DataFrame) or any(
            [*frame].count(each) != 1 for each in ("edge", "score")
        ):
            raise InputError(
                "Expected a DataFrame with one column `edge` and one `score`, as to_frame gives."
            )
        edges, given = frame["edge"].map(str), pd.to_numeric(frame["score"], errors="coerce").astype(float)
        for wrong, fault in [
            (edges.duplicated(), "is listed twice. Give each edge one row"),
            (~np.isfinite(given), "has no finite number for a score. Give it one, or leave its row out"),
        ]:
            if wrong.any():
                raise InputError(f"The edge {edges[wrong].iloc[0]!r} {fault}.")
        graph = graph_for(model, task, positional=any("@" in name for name in edges))
        values = torch.zeros(1, len(graph), dtype=torch.float64)
        values[0, names.locate(graph, edges)] = torch.tensor(given.to_numpy())
        return cls(graph, origin_of(model, task, "given"), values, torch.ones(1, dtype=torch.long))

    @cached_property
    def values(self) -> Float[Tensor, " edge"]:
        """Every edge's score, in the graph's order. :meta private:"""
        return self._shard_sizes.to(self._shard_means) @ self._shard_means / self._shard_sizes.sum()

    @property
    def spans(self) -> tuple[str, ...] | None:
        """The names of the spans, or None without positions."""
        return self.graph.spans

    def __len__(self) -> int:
        return len(self.graph)

    __iter__ = None  # or Python would loop by calling __getitem__ with numbers

    def __getitem__(self, edge: str) -> float:
        """One edge's score, by its name."""
        return float(self.values[names.locate(self.graph, [edge])])

    def top(self, k: int, *, signed: bool = False, prune: bool = True) -> Circuit:
        """The `k` edges of largest magnitude, or of largest score if `signed`; fewer once pruned."""
        k = whole_number("k", k, least=0)
        ranking = _descending(self.values if signed else self.values.abs())
        rule = {"select": "top", "k": k, "ranked_by": "score" if signed else "magnitude", "pruned": False}
        circuit = Circuit(self.graph, self.origin, rule, ranking[:k].clone(), self.values)
        return circuit.prune() if prune else circuit

    def within(self, size: float) -> Circuit:
        """The largest pruned circuit of at most `size` token-level edges, in order of |score| / cost."""
        _check_size(size)
        cost = self.graph.cost
        ranking = _descending(torch.where(cost > 0, self.values.abs() / cost, -1))
        indices = selection.longest_prefix(self.graph, ranking, float(size), self.origin.reference)
        rule = {"select": "within", "size": float(size), "ranked_by": "density", "pruned": True}
        return Circuit(self.graph, self.origin, rule, indices, self.values)

    def greedy(self, size: float) -> Circuit:
        """The circuit of PEAP's own search, stopped at the last step that fits `size` after pruning.

        It is meant for `runner="paper"`. For the strict runner, take its `with_start_queries()`.
        """
        _check_size(size)
        indices = selection.most_steps(self.graph, *self._greedy_steps, float(size))
        rule = {"select": "greedy", "size": float(size), "ranked_by": "magnitude", "pruned": True}
        return Circuit(self.graph, self.origin, rule, indices, self.values)

    @cached_property
    def _greedy_steps(self) -> tuple[Int[Tensor, " edge"], Int[Tensor, " edge"]]:
        return greedy_steps(self.graph, self.values)

    def shuffled(self, seed: int = 0) -> "Scores":
        """The same scores dealt out to random edges: a control that keeps the graph and its spans."""
        generator = torch.Generator().manual_seed(whole_number("seed", seed, least=0))
        origin = self.origin.model_copy(update={"method": "random", "seed": seed})
        means = self._shard_means[:, torch.randperm(len(self), generator=generator)]
        return Scores(self.graph, origin, means, self._shard_sizes)

    def resampled(self, seed: int = 0) -> "Scores":
        """The scores of a bootstrap sample of the shards: what other prompts like these might have given."""
        shards = len(self._shard_sizes)
        if shards < 2:
            raise InputError("Scores from one prompt cannot be resampled. Score more prompts.")
        generator = torch.Generator().manual_seed(whole_number("seed", seed, least=0))
        drawn = torch.randint(shards, (shards,), generator=generator)
        return Scores(self.graph, self.origin, self._shard_means[drawn], self._shard_sizes[drawn])

    def shards(self) -> list["Scores"]:
        """The scores of each shard's prompts alone, which cost nothing more."""
        return [
            Scores(self.graph, self.origin.model_copy(update={"prompts": int(size)}), means, size)
            for means, size in zip(self._shard_means.split(1), self._shard_sizes.split(1), strict=True)
        ]

    def to_frame(self, limit: int | None = None) -> pd.DataFrame:
        """A row an edge, strongest first: `edge`, `score`, `stderr`, the parts of its name, and `cost`.

        To sum by sender would count a head twice, through its crossing edges too. Use `by_node`.
        """
        order = _descending(self.values.abs())[: names.row_limit(limit)]
        frame = names.describe(self.graph, order)
        frame.insert(1, "score", self.values[order].double().numpy())
        frame.insert(2, "stderr", self._stderr(self._shard_means[:, order], self.values[order]))
        return frame

    def by_node(self) -> pd.DataFrame:
        """A row for each head and MLP in each span, strongest first: `node`, `span`, `score` and `stderr`.

        A node's score is the sum over the edges that leave it, and estimates what `cb.ablate` measures.
        """
        graph, shards = self.graph, len(self._shard_sizes)
        within = self._shard_means[:, : graph.n_within].reshape(shards, graph.n_spans, -1)
        sums = within.new_zeros(shards, graph.n_spans, graph.n_senders)
        means = sums.index_add_(2, graph.connections[:, 1], within)[..., 1:].flatten(1)
        values = self._shard_sizes.to(means) @ means / self._shard_sizes.sum()
        frame = pd.DataFrame(
            [(node, span) for span in graph.spans or [""] for node in names.sender_names(graph)[1:]],
            columns=["node", "span"],
        ).assign(score=values.double().numpy(), stderr=self._stderr(means, values))
        return frame.take(_descending(values.abs()).numpy()).reset_index(drop=True)

    def _stderr(self, means: Float[Tensor, "shard some"], values: Float[Tensor, " some"]) -> np.ndarray:
        sizes = self._shard_sizes.to(means)
        spread = sizes @ (means - values).square()
        return (spread / (len(sizes) - 1) / sizes.sum()).sqrt().double().numpy()

    def save(self, path: PathLike, *, format: str = "circuitbook") -> Path:
        """Write the scores as safetensors, or with `format="eap-ig"` as the JSON that EAP-IG and MIB rank.

        That JSON has neither standard errors nor positions. An edge gets the sum of its scores in all spans.
        """
        if format not in FORMATS:
            raise unknown("format", format, FORMATS)
        if format == "eap-ig":
            if self.spans is not None:
                warn(
                    "EAP-IG's format has no positions, so each edge's scores were summed over the spans, and "
                    "the crossing edges were left out. To keep them, also save without `format`."
                )
            unselected = self.top(0, prune=False).without_positions()
            return replace(unselected, rule=eap_ig.RANKING).save(path, format=format)
        tensors = {"shard_means": self._shard_means.contiguous(), "shard_sizes": self._shard_sizes}
        metadata = {"circuitbook": json.dumps(headers.header("scores", self.origin, self.graph))}
        return write_atomically(path, safetensors.torch.save(tensors, metadata), kind=".safetensors")

    def __repr__(self) -> str:
        return f"Scores({len(self):,} edges, by {self.origin.method} on {self.origin.prompts} prompts)"


def load_scores(path: PathLike) -> Scores:
    """Read what `Scores.save` wrote, or the scores in the JSON of EAP-IG and MIB. It needs no model."""
    content = read_bytes(path)
    with headers.reading(path, "scores"):
        if eap_ig.is_json(content):
            graph, origin, _, _, values = eap_ig.read_scores(content)
            return Scores(graph, origin, values[None], torch.ones(1, dtype=torch.long))
        tensors = safetensors.torch.load(content)
        with safetensors.safe_open(expanded(path), "pt") as file:
            text = (file.metadata() or {}).get("circuitbook", "{}")
        stored = headers.Header.model_validate(headers.parse(text, "scores"))
        means, sizes = tensors["shard_means"], tensors["shard_sizes"]
        if means.shape != (*sizes.shape, len(stored.graph)) or not means.isfinite().all():
            raise ValueError("its scores do not fit its graph")
        if sizes.ndim != 1 or not len(sizes) or not (sizes >= 1).all() or not means.is_floating_point():
            raise ValueError("its shards are empty, or hold no real numbers")
    return Scores(headers.with_patterns(stored, means.abs().amax(0)), stored.origin, means, sizes)


def _check_size(size: object) -> None:
    if isinstance(size, bool) or not isinstance(size, numbers.Real) or not 0 <= float(size) < torch.inf:
        raise InputError(f"size must be a number of token-level edges, 0 or more, not {size!r}.")


def _descending(values: Float[Tensor, " edge"]) -> Int[Tensor, " edge"]:
    """Ties go to the earlier edge, so that a ranking is the same on every machine."""
    return values.argsort(descending=True, stable=True)


def mean_by_shard(
    batches: Iterable[tuple[Int[Tensor, " batch"], Float[Tensor, "batch edge"]]], prompts: int
) -> tuple[Float[Tensor, "shard edge"], Int[Tensor, " shard"]]:
    """The shards' means, on the CPU, and their sizes. A batch is rows, or shards, with their scores."""
    sizes, totals = torch.bincount(torch.arange(prompts) % SHARDS), None
    for rows, scores in batches:
        if totals is None:
            totals = scores.new_zeros(len(sizes), scores.shape[1])
        totals.index_add_(0, rows % SHARDS, scores)
    assert totals is not None
    return totals.cpu() / sizes[:, None], sizes
