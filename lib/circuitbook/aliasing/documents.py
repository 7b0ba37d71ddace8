"""Documents as arrays of statements: what each rule answers, the inverting edit, and tokens."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuitbook.errors import InputError

if TYPE_CHECKING:
    from circuitbook.aliasing.language import Language

ABSENT = -1


@dataclass(frozen=True, eq=False)
class Tokens:
    """Documents as a model reads them, padded on the right. Position i is asked for `targets[:, i]`."""

    inputs: Int[Tensor, "document position"]
    targets: Int[Tensor, "document position"]  # ABSENT in the padding
    answer_at: Int[Tensor, " document"]  # the position that is asked for the answer
    is_value: Bool[Tensor, "document position"]  # the target is a statement's value
    is_repeat: Bool[Tensor, "document position"]  # and that was its slot's previous value too
    agrees: Bool[Tensor, " document"]  # recency and rarity give the same answer

    def __getitem__(self, rows: slice) -> Self:
        return replace(self, **{name: tensor[rows] for name, tensor in vars(self).items()})

    def to(self, device: torch.device) -> Self:
        return replace(self, **{name: tensor.to(device) for name, tensor in vars(self).items()})


@dataclass(frozen=True, eq=False)
class Documents:
    """What `Language.sample` draws. The last column is the statement before the query, and a short
    document starts with -1. Index it as an array, to get fewer documents."""

    language: "Language"
    slots: Int[np.ndarray, "document statement"]
    values: Int[np.ndarray, "document statement"]
    query: Int[np.ndarray, " document"]

    def __len__(self) -> int:
        return len(self.query)

    def __getitem__(self, rows: int | slice | np.ndarray | list[int]) -> Self:
        kept = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, slots=self.slots[kept], values=self.values[kept], query=self.query[kept])

    def __repr__(self) -> str:
        return f"Documents({len(self)} of up to {self.slots.shape[1]} statements)"

    @property
    def distance(self) -> Int[np.ndarray, " document"]:
        """ΔD: the statements between the queried slot's last and the query."""
        return self._of(self.query)[:, ::-1].argmax(1)

    @property
    def old(self) -> Int[np.ndarray, " document"]:
        """The queried slot's first value."""
        return self._first_and_last(self.query)[0]

    @property
    def latest(self) -> Int[np.ndarray, " document"]:
        """The answer by recency: the queried slot's new value."""
        return self._first_and_last(self.query)[1]

    @property
    def rarest(self) -> Int[np.ndarray, " document"]:
        """The answer by rarity: whichever of the queried slot's values is stated less often."""
        old, new = self._first_and_last(self.query)
        return np.where((self.values == old[:, None]).sum(1) < (self.values == new[:, None]).sum(1), old, new)

    def inverted(self) -> Self:
        """The edit: old × R, new becomes old, new × R in the queried slot. Only rarity changes its answer."""
        return self._invert(self.query)

    def control(self) -> Self:
        """The same edit on another slot, which changes neither rule's answer.

        It takes the most recently updated slot that has R old values. A document with none stays as it is.
        """
        counts = (self.slots[:, :, None] == self.slots[:, None, :]).sum(-1)
        suits = (counts == self.language.redundancy + 1) & ~self._of(self.query) & (self.slots != ABSENT)
        chosen = self.slots[np.arange(len(self)), -1 - suits[:, ::-1].argmax(1)]
        return self._invert(np.where(suits.any(1), chosen, ABSENT))

    def words(self, index: int = 0) -> list[str]:
        """One document's tokens by name, up to the answer and without it."""
        tokens, names = self[index].tokens(), self.language.vocabulary
        return [names[token] for token in tokens.inputs[0, : int(tokens.answer_at[0]) + 1].tolist()]

    def tokens(self) -> Tokens:
        """The documents as a model reads them, padded, with the place of each answer."""
        if not len(self):
            raise InputError("There are no documents here. Keep at least one.")
        language, n = self.language, len(self)
        mark = {name: np.full(n, i) for i, name in enumerate(language.vocabulary) if name in "?;→"}
        rarest, latest = self.rarest, self.latest
        answer = rarest if language.labelled_by == "rarity" else latest
        statement, query = [*self._name(self.slots), self.values], [mark["?"], *self._name(self.query)]
        value_column = len(statement) - 1
        if language.punctuated:
            statement.append(np.broadcast_to(mark[";"][:, None], self.slots.shape))
            query.append(mark["→"])
        text = np.concatenate([np.stack(statement, -1).reshape(n, -1), np.stack([*query, answer], -1)], 1)
        is_value, is_repeat = np.zeros((2, *text.shape), dtype=bool)
        values = slice(value_column, self.slots.shape[1] * len(statement), len(statement))
        # A value belongs to one slot, which never returns to it. So any value seen before is a repeat.
        is_value[:, values] = True
        is_repeat[:, values] = np.tril(self.values[:, :, None] == self.values[:, None, :], -1).any(-1)

        padding = (self.slots == ABSENT).sum(1) * len(statement)
        source = np.arange(text.shape[1]) + padding[:, None]

        def left_aligned(array: np.ndarray, fill: int) -> Tensor:
            shifted = np.take_along_axis(array, source % text.shape[1], axis=1)
            return torch.from_numpy(np.where(source < text.shape[1], shifted, fill))

        ids = left_aligned(text, ABSENT)
        return Tokens(
            inputs=ids[:, :-1].clamp(min=0),
            targets=ids[:, 1:],
            answer_at=torch.from_numpy(text.shape[1] - 2 - padding),
            is_value=left_aligned(is_value, False)[:, 1:],
            is_repeat=left_aligned(is_repeat, False)[:, 1:],
            agrees=torch.from_numpy(rarest == latest),
        )

    def _name(self, slots: np.ndarray) -> list[np.ndarray]:
        """The one or two tokens that spell each slot."""
        language = self.language
        entity, attribute = np.divmod(slots, language.attributes)
        tokens = [language.values + entity, language.values + language.entities + attribute]
        return tokens if language.attributes > 1 else tokens[:1]

    def _of(self, slot: Int[np.ndarray, " document"]) -> Bool[np.ndarray, "document statement"]:
        return self.slots == slot[:, None]

    def _first_and_last(self, slot: Int[np.ndarray, " document"]) -> tuple[np.ndarray, np.ndarray]:
        own, rows = self._of(slot), np.arange(len(self))
        return self.values[rows, own.argmax(1)], self.values[rows, -1 - own[:, ::-1].argmax(1)]

    def _invert(self, slot: Int[np.ndarray, " document"]) -> Self:
        """Give a slot's new value to all its statements but the first. ABSENT leaves a document alone."""
        own = self._of(slot)
        new = self._first_and_last(slot)[1]
        return replace(self, values=np.where(own & (own.cumsum(1) > 1), new[:, None], self.values))
