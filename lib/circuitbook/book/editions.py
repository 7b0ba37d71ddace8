"""The student edition: the same book, with no solution and no instructor's page."""

import posixpath
import re
from pathlib import Path

from nbformat import NotebookNode

from circuitbook.book.configuration import drop_pages, editing, read_settings, sphinx_settings
from circuitbook.book.exercise_cells import SOLUTION
from circuitbook.book.notebook_files import tagged
from circuitbook.book.pages.quoting import title
from circuitbook.book.sources import Book, Notebook
from circuitbook.errors import InputError

# The second shows solutions, to teach how they are written.
INSTRUCTORS_PAGES = ("book/teaching.md", "docs/adding-a-notebook.md")
INSTRUCTORS_FOLDER = "book/teaching"

_SIGN_OF_A_SOLUTION = re.compile(
    r"<summary[^>]*>(\W|<\w+>)*(show )?solution|^\s*@\w+\.solution\b", re.I | re.M
)
_LEADS_TO_REPOSITORY = re.compile(
    r"launch_buttons|repository_|use_(repository|edit_page|issues|source)_button"
)
_HOW_TO_INSTALL = """

## Install the library

To run the notebooks, you need <a href="{link}" download>{wheel}</a>.
That file holds the library, these notebooks and their recorded results. If you were given the book as a
folder, it is also at the top of that folder. With Python 3.11 or newer, run this beside it:

```console
python -m pip install {wheel} jupyterlab
circuitbook list
```

In Colab, upload a notebook, and then upload that file under Files. The first code cell installs it.
"""


def check_solutions_are_tagged(notebook: Notebook) -> None:
    for number, cell in enumerate(notebook.content["cells"], 1):
        if _SIGN_OF_A_SOLUTION.search("".join(cell["source"])) and not tagged(cell, SOLUTION):
            raise InputError(
                f"Cell {number} of {notebook.name} holds a solution that students would see. "
                f"Give the solution a cell of its own, tagged `{SOLUTION}`."
            )


def without_solutions(page: NotebookNode) -> NotebookNode:
    page.cells = [cell for cell in page.cells if not tagged(cell, SOLUTION)]
    return page


def cut_for_students(root: Path) -> None:
    """Take out of a copy of the sources the instructor's pages, spare notebooks and the repository's address.

    The repository holds the solutions, so nothing may lead there.
    """
    pages = [*(root / page for page in INSTRUCTORS_PAGES), *(root / INSTRUCTORS_FOLDER).glob("*.md")]
    drop_pages(root, *(page.relative_to(root).as_posix() for page in pages))
    book = Book(root)
    spare = [notebook.path for notebook in book.notebooks.values() if notebook not in book.contents]
    files = [file for file in (*pages, *spare) if file.exists()]
    with editing(root / "_config.yml") as config:
        sphinx = sphinx_settings(config)
        left_out = sphinx.setdefault("circuitbook_left_out", {})
        left_out |= {file.relative_to(root).with_suffix("").as_posix(): title(file) for file in files}
        config["repository"] = {"url": ""}
        for options in (config, config.get("html") or {}, sphinx["html_theme_options"]):
            for name in [name for name in options if _LEADS_TO_REPOSITORY.match(name)]:
                del options[name]
    for file in files:
        file.unlink()
    for folder in {file.parent for file in files}:
        if not any(folder.iterdir()):
            folder.rmdir()
    _check_other_files(root, {notebook.path for notebook in book.contents})


def say_how_to_install(root: Path, wheel: str) -> None:
    """End the front page, if it is in Markdown, with a link to the wheel at the top of the site."""
    name = posixpath.normpath(str(read_settings(root / "_toc.yml").get("root")).lstrip("/"))
    if (front_page := root / f"{name.removesuffix('.md')}.md").is_file():
        with front_page.open("a", encoding="utf-8") as file:
            file.write(_HOW_TO_INSTALL.format(link="../" * name.count("/") + wheel, wheel=wheel))


def _check_other_files(root: Path, notebooks: set[Path]) -> None:
    """Only the chapters' notebooks lose their solutions, so a backup or a page must not hold one."""
    for file in sorted(each for each in root.rglob("*") if each.is_file() and each not in notebooks):
        if _SIGN_OF_A_SOLUTION.search(file.read_text("utf-8", errors="replace")):
            raise InputError(
                f"{file.relative_to(root).as_posix()} holds a solution that students would see. "
                "Move it out of the book's folders."
            )
