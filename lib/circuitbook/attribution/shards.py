"""Average the scores of single prompts into the shards that `Scores` keeps."""

from collections.abc import Iterable

import torch
from jaxtyping import Float, Int
from torch import Tensor

from circuitbook.circuits.scores import SHARDS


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
