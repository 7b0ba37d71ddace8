"""The language of Liao and Liang (arXiv 2608.24460), in which two rules always give the same answer.

A document assigns values to slots, and then asks for one. That slot was given an old value R times and a new
one once, so the new value is both the latest and the rarest. Documents are drawn many at a time:

1. Deal a document's statements out to slots: R + 1 to a slot that is updated, and one to any other.
2. Pin the queried slot's update ΔD statements before the query. With decoys, pin an update at every
   distance that ΔD can take, so that nothing but its slot marks the queried one.
3. Fill the places after the pinned updates from the other slots, and shuffle the rest in before them.
4. Give each slot's last statement its new value, and its earlier ones the old.

`Documents` holds what was drawn, gives each rule's answer and the inverting edit, and becomes `Tokens`.
"""

import math
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from jaxtyping import Bool, Int
from torch import Tensor

from circuitbook.aliasing.fields import Count, Positive, Several, Share, Switch, check_fields
from circuitbook.errors import InputError, whole_number

ABSENT = -1


@dataclass(frozen=True, kw_only=True)
class Language:
    """What documents look like. The defaults are the small language.

    Attributes:
        redundancy: R, the number of times that a slot's old value is stated.
        min_distance, max_distance: The range of ΔD, the statements between the queried slot's update and
            the query. Ends are included.
        min_statements, max_statements: The range of a document's length.
        entities, attributes: A slot is a pair of them. A lone attribute is not written.
        values: How many values there are. Within a document, each belongs to one slot.
        updated: The share of the other slots that are updated. The rest are stated once.
        decoys: Whether every distance that ΔD can take holds some slot's update.
        punctuated: Whether a separator ends each statement, and an arrow the query.
        spare_tokens: Tokens of the vocabulary that no document uses.
        disagreeing: The share of training documents in which the queried slot is inverted.
        labelled_by: The rule that answers those: "recency" or "rarity".
    """

    redundancy: Several = 3  # with R = 1 neither value is the rarer
    min_distance: Count = 0
    max_distance: int = 2
    min_statements: Positive = 24
    max_statements: int = 24
    entities: Positive = 16
    attributes: Positive = 1
    values: Several = 32
    updated: Share = 1.0
    decoys: Switch = True
    punctuated: Switch = False
    spare_tokens: Count = 0
    disagreeing: Share = 0.0
    labelled_by: Literal["recency", "rarity"] = "rarity"

    def __post_init__(self) -> None:
        check_fields(self)
        for name, least in [("max_distance", self.min_distance), ("max_statements", self.min_statements)]:
            object.__setattr__(self, name, whole_number(name, getattr(self, name), least=least))
        after = self.min_distance if self.decoys else self.max_distance
        if self.min_statements < (needed := self._pinned * (self.redundancy + 1) + after):
            raise InputError(
                f"A redundancy of {self.redundancy} with distances from {self.min_distance} to "
                f"{self.max_distance} needs {needed} statements, and a document may have only "
                f"{self.min_statements}. Lengthen the documents, or lower the redundancy or the distances."
            )
        if self._most_slots > min(self.n_slots, self.values // 2):
            raise InputError(
                f"A document of {self.max_statements} statements can use {self._most_slots} slots and twice "
                f"as many values, and the language has {self.n_slots} and {self.values}. "
                "Shorten the documents, or raise `entities` and `values`."
            )

    @property
    def n_slots(self) -> int:
        """How many pairs of an entity and an attribute there are."""
        return self.entities * self.attributes

    @property
    def ceiling(self) -> float:
        """The accuracy of copying from a fixed distance before the query: 1 / |supp(ΔD)|."""
        return 1 / (self.max_distance - self.min_distance + 1)

    @property
    def vocabulary(self) -> list[str]:
        """Each token's name. Values come first, so a value is its own token."""
        names = [f"v{i}" for i in range(self.values)] + [f"e{i}" for i in range(self.entities)]
        if self.attributes > 1:
            names += [f"a{i}" for i in range(self.attributes)]
        marks = ["?", ";", "→"] if self.punctuated else ["?"]
        return names + marks + [f"spare{i}" for i in range(self.spare_tokens)]

    def sample(self, n: int, seed: int | np.random.Generator = 0, *, disagreeing: float = 0.0) -> "Documents":
        """Draw `n` documents. The rules agree on them, but for a share `disagreeing`, drawn at random."""
        n = whole_number("n", n, least=1)
        if not isinstance(disagreeing, int | float) or not 0 <= disagreeing <= 1:
            raise InputError(f"disagreeing must be a number from 0 to 1, not {disagreeing!r}.")
        is_generator = isinstance(seed, np.random.Generator)
        rng = np.random.default_rng(seed if is_generator else whole_number("seed", seed, least=0))
        distance = rng.integers(self.min_distance, self.max_distance, (n, 1), endpoint=True)
        owners = self._arrange(self._deal(n, rng), distance, rng)

        is_update = np.zeros(owners.shape, dtype=bool)
        first_from_the_end = (owners[:, None, :] == np.arange(self._most_slots)[:, None]).argmax(-1)
        np.put_along_axis(is_update, first_from_the_end, True, axis=1)
        slots = np.take_along_axis(_distinct(self.n_slots, n, self._most_slots, rng), owners, axis=1)
        pairs = _distinct(self.values, n, 2 * self._most_slots, rng)
        values = np.take_along_axis(pairs, 2 * owners + is_update, axis=1)
        query = np.take_along_axis(slots, distance, axis=1)[:, 0]

        slots, values = (np.where(owners == ABSENT, ABSENT, each)[:, ::-1] for each in (slots, values))
        documents = Documents(self, slots, values, query)
        if not disagreeing:
            return documents
        return _invert(documents, np.where(rng.random(n) < disagreeing, query, ABSENT))

    @property
    def _pinned(self) -> int:
        return self.max_distance - self.min_distance + 1 if self.decoys else 1

    @property
    def _most_slots(self) -> int:
        others = self.max_statements - self._pinned * (self.redundancy + 1)
        return self._pinned + (math.ceil(others / (self.redundancy + 1)) if self.updated == 1 else others)

    def _deal(self, n: int, rng: np.random.Generator) -> Int[np.ndarray, "document statement"]:
        """Number each statement by its slot, the pinned slots first. The last slot may lose old copies."""
        is_updated = rng.random((n, self._most_slots)) < self.updated
        is_updated[:, : self._pinned] = True
        ends = (1 + self.redundancy * is_updated).cumsum(1)
        index = np.arange(self.max_statements)
        lengths = rng.integers(self.min_statements, self.max_statements, (n, 1), endpoint=True)
        return np.where(index < lengths, (index[:, None] >= ends[:, None, :]).sum(-1), ABSENT)

    def _arrange(
        self,
        owners: Int[np.ndarray, "document statement"],
        distance: Int[np.ndarray, "document 1"],
        rng: np.random.Generator,
    ) -> Int[np.ndarray, "document distance"]:
        """Order the statements, from the query backwards, by giving each a place and sorting."""
        after = self.min_distance if self.decoys else distance
        rank = np.where(owners >= self._pinned, rng.random(owners.shape), np.inf).argsort(1).argsort(1)
        places = np.where(rank < after, rank, self.max_statements + rng.random(owners.shape))
        places[:, np.arange(self._pinned) * (self.redundancy + 1)] = after + np.arange(self._pinned)
        places[owners == ABSENT] = np.inf
        return np.take_along_axis(owners, places.argsort(1), axis=1)


def _distinct(among: int, n: int, count: int, rng: np.random.Generator) -> Int[np.ndarray, "n count"]:
    """`n` draws of `count` different numbers below `among`."""
    return rng.random((n, among)).argsort(1)[:, :count]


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

    language: Language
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
        return _of(self, self.query)[:, ::-1].argmax(1)

    @property
    def old(self) -> Int[np.ndarray, " document"]:
        """The queried slot's first value."""
        return _first_and_last(self, self.query)[0]

    @property
    def latest(self) -> Int[np.ndarray, " document"]:
        """The answer by recency: the queried slot's new value."""
        return _first_and_last(self, self.query)[1]

    @property
    def rarest(self) -> Int[np.ndarray, " document"]:
        """The answer by rarity: whichever of the queried slot's values is stated less often."""
        old, new = _first_and_last(self, self.query)
        return np.where((self.values == old[:, None]).sum(1) < (self.values == new[:, None]).sum(1), old, new)

    def inverted(self) -> "Documents":
        """The edit: old × R, new becomes old, new × R in the queried slot. Only rarity changes its answer."""
        return _invert(self, self.query)

    def control(self) -> "Documents":
        """The same edit on another slot, which changes neither rule's answer.

        It takes the most recently updated slot that has R old values. A document with none stays as it is.
        """
        counts = (self.slots[:, :, None] == self.slots[:, None, :]).sum(-1)
        suits = (counts == self.language.redundancy + 1) & ~_of(self, self.query) & (self.slots != ABSENT)
        chosen = self.slots[np.arange(len(self)), -1 - suits[:, ::-1].argmax(1)]
        return _invert(self, np.where(suits.any(1), chosen, ABSENT))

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


def _invert(documents: Documents, slot: Int[np.ndarray, " document"]) -> Documents:
    """Give a slot's new value to all its statements but the first. ABSENT leaves a document alone."""
    own, (_, new) = _of(documents, slot), _first_and_last(documents, slot)
    return replace(documents, values=np.where(own & (own.cumsum(1) > 1), new[:, None], documents.values))


def _of(documents: Documents, slot: Int[np.ndarray, " document"]) -> Bool[np.ndarray, "document statement"]:
    return documents.slots == slot[:, None]


def _first_and_last(
    documents: Documents, slot: Int[np.ndarray, " document"]
) -> tuple[np.ndarray, np.ndarray]:
    own, rows = _of(documents, slot), np.arange(len(documents))
    return documents.values[rows, own.argmax(1)], documents.values[rows, -1 - own[:, ::-1].argmax(1)]
