"""A batch as one list of tokens, with no padding and no beginning that is computed twice."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Int, Shaped
from torch import Tensor


class Packing(NamedTuple):
    """The shared tokens come first, and the live ones follow, span by span.

    A token is shared if the reference has it too, after the same tokens. Nothing can change there, so it
    has no score and no circuit computes it. Prompts that begin alike have those tokens in common.

    Attributes:
        places: For each token, its place in the flattened batch.
        tokens: For each place of the batch, its token. Padding points at any.
        counts: How many tokens are shared, and then how many are live in each span.
        firsts: For each of those groups, its earliest position in any prompt.
    """

    places: Int[Tensor, " token"]
    tokens: Int[Tensor, "batch position"]
    counts: tuple[int, ...]
    firsts: tuple[int, ...] = ()

    @property
    def shared(self) -> int:
        return self.counts[0]

    @property
    def first_live(self) -> int:
        """The first position at which any prompt has a live token. No earlier query need be computed."""
        return min(self.firsts[1:])

    def from_span(self, span: int) -> "Packing":
        """For a run that takes the earlier spans as known."""
        counts = (sum(self.counts[:span]), *self.counts[span:])
        return self._replace(counts=counts, firsts=(0, *self.firsts[span:]))

    def after(self, opening: int) -> "Packing":
        """For a run that knows only the first tokens, which all prompts have in common."""
        counts = (opening, self.shared - opening, *self.counts[1:])
        return self._replace(counts=counts, firsts=(0, opening, *self.firsts[1:]))

    def pack_queries(self, x: Shaped[Tensor, "batch query ..."]) -> Shaped[Tensor, "live ..."]:
        """The live tokens of a padded batch that lacks some first positions."""
        places, width = self.places[self.shared :], self.tokens.shape[1]
        return x[places // width, places % width - (width - x.shape[1])]

    def pack(self, x: Shaped[Tensor, "batch position ..."], *, live: bool = False) -> Tensor:
        return x.flatten(0, 1).index_select(0, self.places[self.shared if live else 0 :])

    def unpack(self, x: Shaped[Tensor, "token ..."], known: Tensor | None = None) -> Tensor:
        """As a padded batch. If `x` has only the live tokens, the shared ones are as in `known`, or zero."""
        if len(x) < len(self.places):
            shared = x.new_zeros(self.shared, *x.shape[1:]) if known is None else known[: self.shared]
            x = torch.cat([shared.detach().to(x.dtype), x])
        return x.index_select(0, self.tokens.flatten()).unflatten(0, self.tokens.shape)

    def last(self, x: Shaped[Tensor, "token ..."]) -> Shaped[Tensor, "batch ..."]:
        """Each prompt's last token, which is all that the last span holds."""
        return x[-len(self.tokens) :]


def pack(
    prompts: Sequence[Sequence[int]], spans: Sequence[Sequence[int]], shared: Sequence[int], n_spans: int
) -> Packing:
    """`spans` gives each token's span, and `shared` how many of each prompt's first tokens are shared."""
    width = max(map(len, prompts))
    by_span: list[list[int]] = [[] for _ in range(n_spans + 1)]
    stands_for = [0] * (len(prompts) * width)
    beginnings: dict[tuple[int, int], int] = {}  # from the place before and a token id, to a place
    for row, prompt in enumerate(prompts):
        before = -1
        for position, token in enumerate(prompt):
            place, live = row * width + position, position >= shared[row]
            before = stands_for[place] = place if live else beginnings.setdefault((before, token), place)
            if before == place:
                by_span[spans[row][position] if live else 0].append(place)
    places = torch.tensor([place for each in by_span for place in each])
    token_at = torch.zeros(len(stands_for), dtype=torch.int64).index_put((places,), torch.arange(len(places)))
    firsts = tuple(min((place % width for place in each), default=width) for each in by_span)
    return Packing(places, token_at[stands_for].view(-1, width), tuple(map(len, by_span)), firsts)
