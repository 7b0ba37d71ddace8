"""`circuitbook build`: the notebooks with their outputs, rendered by Jupyter Book."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import nbformat
from nbformat import NotebookNode

from circuitbook.book import cache, editions, handouts, runs, slides, student_wheel
from circuitbook.book.configuration import Repository, drop_pages, editing, repository_of, sphinx_settings
from circuitbook.book.execution import read_notebook, write_notebook
from circuitbook.book.exercise_cells import SOLUTION, fold_solutions
from circuitbook.book.failures import RunError, without_colour
from circuitbook.book.jobs import for_each
from circuitbook.book.notebook_files import tagged
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook
from circuitbook.errors import InputError
from circuitbook.folders import locked, move_all, scratch
from circuitbook.publishing.markup import HIDDEN_MATHS, MATHS
from circuitbook.storage import no_room, write_atomically
from circuitbook.views.embedding import static_files

MARKER = ".circuitbook-site"  # a site is replaced whole, so it must be one of ours
EXTENSIONS = ["circuitbook.book.pages.extension", "circuitbook.book.pages.api"]
FOLDED_SOLUTION = '<details class="cb-solution"><summary>Show solution'
_ADDRESS_MISSING = (
    "Colab opens the files in notebooks/, and some lack the repository's address. "
    "Run `circuitbook refresh --setup`, and commit them."
)


def build(
    book: Book, values: dict[str, Values], folder: Path, *, stored: bool, jobs: int = 1, student: bool = False
) -> Path:
    """Build into folder/html or folder/student, and return the front page.

    An earlier build stays until the new one is whole.
    """
    target = folder / ("student" if student else "html")
    if target.exists() and any(target.iterdir()) and not (target / MARKER).exists():
        raise InputError(f"{target} holds files that Circuitbook did not build. Move it, or work elsewhere.")
    repository = None if student else repository_of(book)
    for notebook in book.contents if student else []:
        editions.check_solutions_are_tagged(notebook)
    if repository and handouts.outdated(book.contents, repository):
        print(f"Note: {_ADDRESS_MISSING}", file=sys.stderr)

    def executed(notebook: Notebook, threads: int | None) -> NotebookNode:
        return cache.executed(book, notebook, values.get(notebook.name, {}), folder, threads)

    pages = [_stored(nb) for nb in book.contents] if stored else for_each(book.contents, executed, jobs)
    # Always from nothing: an incremental Sphinx build forgets the warnings of pages that it skips.
    with scratch(folder) as work:
        source, made = work / "source", work / "made"
        book.copy_to(source)
        if student:
            editions.cut_for_students(source)
            Book(source).copy_to(made)
            editions.say_how_to_install(source, student_wheel.NAME)
        downloads = {}
        for notebook, page in zip(book.contents, pages, strict=True):
            file, changed = f"{notebook.page}.ipynb", notebook.changed(values.get(notebook.name, {}))
            if (source / file).exists():  # one that is listed under the instructor's page has gone with it
                page = editions.without_solutions(page) if student else page
                setup = (
                    handouts.from_wheel(student_wheel.NAME, notebook)
                    if student
                    else handouts.from_repository(repository)
                )
                downloads[file] = handouts.handout(page, changed, setup)
                write_notebook(source / file, _for_sphinx(notebook, page, setup))
        _configure(source, repository)
        rendered = _render(source)
        for file, content in downloads.items():
            for place in [rendered / "_sources", made] if student else [rendered / "_sources"]:
                write_notebook(place / file, content)
        if student:
            wheel = student_wheel.pack(made)
            for place in (made, rendered):  # the site may be all that is published
                write_atomically(place / student_wheel.NAME, wheel)
        site = rendered.rename(made / "html" if student else made)
        (made / MARKER).touch()
        with locked(folder):
            earlier = [(target, work / "earlier")] if target.exists() else []
            move_all([*earlier, (made, target)])
    return target / site.relative_to(made) / "index.html"


def _stored(notebook: Notebook) -> NotebookNode:
    if reason := notebook.stale():
        print(f"Note: {reason}", file=sys.stderr)
    return read_notebook(notebook.path)


def _for_sphinx(notebook: Notebook, page: NotebookNode, setup: NotebookNode) -> NotebookNode:
    runs.hide_records(page)
    file = quote(f"{'../' * notebook.page.count('/')}_sources/{notebook.page}.ipynb")
    link = f'<p class="cb-download"><a href="{file}" download>Download this notebook</a></p>'
    setup.metadata.mystnb = {"code_prompt_show": "Show the set-up", "code_prompt_hide": "Hide it"}
    handouts.with_setup(page, setup).cells.insert(1, nbformat.v4.new_markdown_cell(link))
    for cell in (cell for cell in page.cells if tagged(cell, "parameters")):  # or they fill a phone's screen
        cell.metadata.tags.append("hide-input")
        cell.metadata.mystnb = {"code_prompt_show": "Show the parameters", "code_prompt_hide": "Hide them"}
    fold_solutions(page.cells)
    for cell in (cell for cell in page.cells if tagged(cell, SOLUTION)):
        if cell.cell_type == "code":
            cell.metadata.mystnb = {"code_prompt_show": "Show solution", "code_prompt_hide": "Hide solution"}
        else:
            cell.source = cell.source.replace("<details><summary>Solution", FOLDED_SOLUTION, 1)
    outputs = [output for cell in page.cells for output in cell.get("outputs", [])]
    if any(MATHS in output.get("data", {}).get("text/html", "") for output in outputs):
        page.cells.append(nbformat.v4.new_markdown_cell(HIDDEN_MATHS))
    return page


def _configure(source: Path, repository: Repository | None) -> None:
    drop_pages(source)
    with editing(source / "_config.yml") as config:
        sphinx = sphinx_settings(config)
        buttons = repository.theme_options if repository else {}
        sphinx["html_theme_options"] = buttons | sphinx["html_theme_options"]
        others = config["sphinx"].get("extra_extensions") or []
        config["sphinx"]["extra_extensions"] = [
            *([others] if isinstance(others, str) else others),
            *EXTENSIONS,
        ]


def _render(source: Path) -> Path:
    print("Rendering the site", file=sys.stderr)
    arguments = ["build", str(source), "--warningiserror", "--keep-going", "--quiet"]
    _run("Jupyter Book", "jupyter_book.cli.main", arguments, source)
    site, decks = source / "_build" / "html", source / "_build" / "slides"
    if arguments := slides.command(Book(source), decks):
        _run("Sphinx, on the slides,", "sphinx.cmd.build", arguments, source)
        slides.add_to(site, decks)
    # Copied afterwards, or Jupyter Book would load every one of these scripts on every page.
    for name, file in (static_files() | {"mathjax.js": runs.mathjax()}).items():
        (site / "_static" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, site / "_static" / name)
    return site


def _run(tool: str, module: str, arguments: list[str], source: Path) -> None:
    # By default, Python would search the pages' trees for garbage again and again.
    code = f"import gc, sys; gc.set_threshold(1_000_000); from {module} import main; sys.exit(main())"
    command = [sys.executable, "-P", "-X", "utf8", "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode:
        if full := no_room(done.stderr + done.stdout, "the site"):
            raise InputError(full)
        log = without_colour(done.stderr).replace(f"{source}{os.sep}", "")
        causes = log.partition("Traceback (most recent call last)")[0].strip() or log or done.stdout
        raise RunError(f"The site was not built. {tool} reported:\n{causes}")
