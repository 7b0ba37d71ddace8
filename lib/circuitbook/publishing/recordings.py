"""Recorded runs: studies too long for the build, kept as small files in book/results."""

import json
import re
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from circuitbook.errors import InputError, unknown
from circuitbook.publishing.book_files import book_file
from circuitbook.publishing.markup import code
from circuitbook.publishing.outputs import FORMAT_VERSION
from circuitbook.storage import read_bytes

if TYPE_CHECKING:
    from pandas import DataFrame

    from circuitbook.publishing.claims import Claim

_CLAIM_TEXTS = [
    *("statement", "question", "case", "changed", "why"),
    *("paper", "paper_setting", "measure", "unit", "setting"),
]


@dataclass(frozen=True)
class Recording:
    """What `circuitbook record` kept of a run: its settings, headline values, tables and claims."""

    notebook: str
    parameters: dict[str, Any]
    commit: str | None
    hardware: str
    date: str
    minutes: float
    results: dict[str, Any]
    tables: dict[str, str]  # as CSV
    text_columns: dict[str, list[str]] = field(default_factory=dict)  # in which 007 is no number

    def table(self, name: str) -> "DataFrame":
        from circuitbook.publishing.tables import from_csv

        if name not in self.tables:
            raise unknown("recorded table", name, self.tables)
        texts = self.text_columns.get(name, _CLAIM_TEXTS if name == "claims" else [])
        try:
            return from_csv(self.tables[name].encode(), "|".join(map(re.escape, texts)))
        except ValueError:
            raise self._damaged(name) from None

    def claims(self) -> list["Claim"]:
        """The run's claims, each labelled as recorded."""
        from circuitbook.publishing.claims import Claim, from_row

        rows = self.table("claims").fillna(dict.fromkeys(_CLAIM_TEXTS, "")).to_dict("records")
        try:
            claims = [
                from_row(row | {"setting": f"recorded run: {row['setting']}", "recorded": True})
                for row in rows
            ]
            return TypeAdapter(list[Claim]).validate_python([asdict(claim) for claim in claims])
        except (ValueError, KeyError, TypeError):
            raise self._damaged("claims") from None

    def _damaged(self, table: str) -> InputError:
        return InputError(
            f"The table {table!r} of a recorded run of {self.notebook} is damaged. Record it again."
        )

    def describe(self) -> str:
        """A sentence in Markdown that labels what follows as recorded."""
        commit = f" at commit {code(self.commit)}" if self.commit else ""
        took = f"{self.minutes:.0f} minutes" if self.minutes >= 1.5 else "about a minute"
        return (
            f"**Recorded, not run now**: this notebook on {code(self.parameters.get('model', 'its model'))}"
            f"{commit}, on {self.date}. It took {took} on {self.hardware}."
        )


def load_recording(name: str) -> Recording:
    """Read book/results/NAME.json."""
    path = book_file(f"results/{name}.json")
    data = read_bytes(path)
    try:
        content = dict(json.loads(data))
        if content.pop("format_version") > FORMAT_VERSION:
            raise InputError(f"{path} has a newer format than this Circuitbook reads. Upgrade Circuitbook.")
        return TypeAdapter(Recording).validate_python(content)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is cut off or is not a recorded run. Record it again.") from None
