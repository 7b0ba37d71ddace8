"""Reading a grid file into cells: one set of parameter values for each run."""

import itertools
import json
import math
from collections.abc import Iterable
from typing import Any

from circuitbook.book import parameter_files
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook
from circuitbook.errors import InputError, warn
from circuitbook.publishing.asking import CLAUDE

MOST_CELLS = 10_000


def read(
    book: Book,
    notebook: Notebook,
    file: str,
    params: str | None = None,
    pairs: Iterable[tuple[str, str]] = (),
) -> list[Values]:
    """The cells in order, each once, and all with the same names.

    The grid overrides the parameter file, and the command line overrides both.
    """
    base = parameter_files.for_notebook(book, notebook, params, [])
    fixed = parameter_files.from_pairs(notebook, pairs)
    with parameter_files.reading(book, file, "grid file") as content:
        parts = content if isinstance(content, list) else [content]
        if not parts or not all(part and isinstance(part, dict) for part in parts):
            raise InputError(
                "It must hold lines of the form `name: [value, value]`, with a space after the colon, "
                "or a list of groups of such lines."
            )
        lengths = [{name: len(v) for name, v in part.items() if isinstance(v, list)} for part in parts]
        count = sum(math.prod(n for name, n in each.items() if name not in fixed) for each in lengths)
        if count > MOST_CELLS:
            raise InputError(f"It has {count:,} cells, and a sweep takes {MOST_CELLS:,}. Give fewer values.")
        grids = [{name: _axis(notebook, name, given) for name, given in part.items()} for part in parts]
    for name in (name for name in fixed if any(len(grid.get(name, ())) > 1 for grid in grids)):
        warn(f"-p {name} takes the place of that parameter's values in {file}. Leave it out to vary {name}.")
    grids = [grid | {name: [value] for name, value in fixed.items()} for grid in grids]
    defaults = notebook.defaults | {CLAUDE: None}  # a group that does not name Claude does not ask for it
    unset = {name: defaults[name] for grid in grids for name in grid} | base
    cells = [
        unset | dict(zip(grid, values, strict=True))
        for grid in grids
        for values in itertools.product(*grid.values())
    ]
    distinct = {json.dumps(notebook.changed(cell), sort_keys=True): cell for cell in cells}
    if len(distinct) < len(cells):
        warn(f"Of the {len(cells):,} cells in {file}, only {len(distinct):,} differ. Each of them runs once.")
    return list(distinct.values())


def _axis(notebook: Notebook, name: str, given: Any) -> list[Any]:
    if isinstance(given, dict):
        raise InputError(
            f"Give {name} a value or a list, such as [0, 1]. A grid has no sections: start each line with "
            "a parameter's name."
        )
    choices = given if isinstance(given, list) else [given]
    if not choices:
        raise InputError(f"The list for {name} is empty. Give it a value, or remove the line.")
    try:
        values = [parameter_files.convert(notebook, {name: choice})[name] for choice in choices]
    except InputError as error:
        bare = name in notebook.parameters and isinstance(given, str)
        hint = " Several values go in brackets, such as [1, 2]." if bare else ""
        raise InputError(f"{error}{hint}") from None
    takes_list = notebook.parameters[name].type.startswith("list")
    if takes_list and len(choices) > 1 and not any(isinstance(choice, list) for choice in choices):
        items = [str(choice) for choice in choices]
        raise InputError(
            f"{name} takes a list, so its values go in a list of lists. Write [[{', '.join(items)}]] "
            f"for one run, or [[{'], ['.join(items)}]] for a run with each."
        )
    return values
