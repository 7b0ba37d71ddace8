"""What notebooks import, as `page`: outputs, exercises, claims and recorded runs."""

from typing import TYPE_CHECKING

from circuitbook.publishing.asking import guard_released_notebook, was_set
from circuitbook.publishing.book_files import book_file, download
from circuitbook.publishing.cards import show_claims
from circuitbook.publishing.claims import Claim
from circuitbook.publishing.exercises import Check
from circuitbook.publishing.feedback import expect
from circuitbook.publishing.markup import code, listed
from circuitbook.publishing.outputs import (
    finding,
    keep,
    keep_table,
    record,
    say,
    show_diagram,
    show_figure,
    show_source,
    show_table,
    show_view,
)
from circuitbook.publishing.parameters import convert_parameters
from circuitbook.publishing.recordings import load_recording
from circuitbook.publishing.statistics import (
    bootstrap,
    mean_of,
    rank_correlation,
    size_to_reach,
    with_interval,
)

if TYPE_CHECKING:
    from circuitbook.views.diagram import Diagram

__all__ = [
    "Check",
    "Claim",
    "Diagram",
    "book_file",
    "bootstrap",
    "code",
    "convert_parameters",
    "download",
    "expect",
    "finding",
    "keep",
    "keep_table",
    "listed",
    "load_recording",
    "mean_of",
    "rank_correlation",
    "record",
    "say",
    "show_claims",
    "show_diagram",
    "show_figure",
    "show_source",
    "show_table",
    "show_view",
    "size_to_reach",
    "was_set",
    "with_interval",
]

guard_released_notebook()


def __getattr__(name: str) -> "type[Diagram]":
    if name != "Diagram":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from circuitbook.views.diagram import Diagram  # the views import NumPy, which no command should wait for

    return Diagram
