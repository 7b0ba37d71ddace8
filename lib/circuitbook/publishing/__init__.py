"""Running notebooks and building the book. Notebooks import the names below; the rest serves the commands."""

from circuitbook.publishing.claims import Claim, show_claims
from circuitbook.publishing.exercises import Check
from circuitbook.publishing.feedback import expect
from circuitbook.publishing.intervals import bootstrap
from circuitbook.publishing.markup import code
from circuitbook.publishing.outputs import keep, keep_table, record, say, show_figure, show_table, show_view
from circuitbook.publishing.recordings import book_file, load_recording

__all__ = [
    "Check",
    "Claim",
    "book_file",
    "bootstrap",
    "code",
    "expect",
    "keep",
    "keep_table",
    "load_recording",
    "record",
    "say",
    "show_claims",
    "show_figure",
    "show_table",
    "show_view",
]
