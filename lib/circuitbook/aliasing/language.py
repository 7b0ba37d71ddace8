"""The language of Liao and Liang (arXiv 2608.24460), in which two rules always give the same answer.

A document assigns values to slots, and then asks for one. That slot was given an old value R times and a new
one once, so the new value is both the latest and the rarest. Documents are drawn many at a time:

1. Deal a document's statements out to slots: R + 1 to a slot that is updated, and one to any other.
2. Pin the queried slot's update ΔD statements before the query. With decoys, pin an update at every
   distance that ΔD can take, so that nothing but its slot marks the queried one.
3. Fill the places after the pinned updates from the other slots, and shuffle the rest in before them.
4. Give each slot's last statement its new value, and its earlier ones the old.
"""

import math
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from circuitbook.aliasing import checks
from circuitbook.aliasing.documents import ABSENT, Documents
from circuitbook.errors import InputError, whole_number

RULES = ("recency", "rarity")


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

    redundancy: int = 3
    min_distance: int = 0
    max_distance: int = 2
    min_statements: int = 24
    max_statements: int = 24
    entities: int = 16
    attributes: int = 1
    values: int = 32
    updated: float = 1.0
    decoys: bool = True
    punctuated: bool = False
    spare_tokens: int = 0
    disagreeing: float = 0.0
    labelled_by: str = "rarity"

    def __post_init__(self) -> None:
        # With R = 1 neither value is the rarer.
        checks.whole_numbers(self, redundancy=2, min_distance=0, min_statements=1, spare_tokens=0)
        checks.whole_numbers(self, entities=1, attributes=1, values=2)
        checks.whole_numbers(self, max_distance=self.min_distance, max_statements=self.min_statements)
        checks.real_numbers(self, updated=1, disagreeing=1)
        checks.switches(self, "decoys", "punctuated")
        checks.choices(self, labelled_by=RULES)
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

    def sample(self, n: int, seed: int | np.random.Generator = 0, *, disagreeing: float = 0.0) -> Documents:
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
        return documents._invert(np.where(rng.random(n) < disagreeing, query, ABSENT))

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
