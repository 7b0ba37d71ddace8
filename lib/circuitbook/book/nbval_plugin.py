"""A pytest plug-in under which nbval runs a notebook as `circuitbook refresh` did, and compares fairly.

nbval alone can only mask numbers with patterns, which either hides real changes or fails on rounding.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
from nbval.plugin import IPyNbCell

from circuitbook.book.comparison import difference
from circuitbook.book.execution import kernel_environment
from circuitbook.book.sources import SENSITIVE, Book
from circuitbook.book.stored import stored_elsewhere
from circuitbook.book.tidying import tidy
from circuitbook.publishing.book_files import root_around


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--only-notebook", metavar="NAME", help="Collect notebooks/NAME.ipynb and nothing else.")


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    if (name := config.getoption("--only-notebook")) is None:
        return None
    return not (config.rootpath / "notebooks" / f"{name}.ipynb").is_relative_to(collection_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item: pytest.Item) -> Iterator[None]:
    if not isinstance(item, IPyNbCell) or (root := root_around(item.path)) is None:
        return (yield)
    notebook = Book(root).notebook(item.path.resolve().relative_to(root).as_posix())

    def compare_outputs(rerun: list[Any], stored: list[Any]) -> bool:
        words_only = SENSITIVE in item.cell.metadata.get("tags", []) and stored_elsewhere(notebook)
        found = difference(stored, tidy(rerun, root), words_only=words_only)
        item.comparison_traceback = [found]
        return found is None

    item.compare_outputs = compare_outputs
    # nbval starts the kernel while it sets up a notebook's first cell.
    with mock.patch.dict(os.environ, kernel_environment({}), clear=True):
        return (yield)
