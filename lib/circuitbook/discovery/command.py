"""`circuitbook discover`. Every command imports this file, so PyTorch waits until the options are sound."""

from pathlib import Path
from typing import Annotated

import typer


def discover(
    file: Annotated[str, typer.Argument(metavar="FILE", help="Prompt pairs, as CSV, TSV or JSON.")],
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The folder for the results.")] = None,
) -> None:
    """Find a circuit for your own prompts, judge it, and write a report."""
    raise NotImplementedError
