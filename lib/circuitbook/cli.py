"""The `circuitbook` command. Each subcommand imports what it needs, so that `list` and `--help` are quick."""

import importlib.util
import io
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn

import typer
from typer.core import TyperCommand

from circuitbook.book import parameter_files
from circuitbook.book.failures import RunError
from circuitbook.book.sources import Book, Notebook, find_book
from circuitbook.discovery.command import discover
from circuitbook.errors import InputError, InputWarning, capped
from circuitbook.publishing.book_files import root_around
from circuitbook.storage import expanded, no_room

INTERRUPTED = 130  # the status that Typer turns Ctrl-C into

app = typer.Typer(
    help="Build, rerun and copy Circuitbook, a book of notebooks on transformer circuits.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

ParameterFile = Annotated[
    str | None,
    typer.Option(
        "--params", metavar="FILE", help="A YAML file of parameters, or the name of one in book/params."
    ),
]
Pairs = Annotated[
    list[Any] | None,  # Colab's Typer takes Any only with a parser
    typer.Option("-p", metavar="NAME VALUE", help="Set a parameter. May be repeated.", parser=lambda x: x),
]
Name = Annotated[str, typer.Argument(metavar="NOTEBOOK", help="A name from `circuitbook list`.")]
Names = Annotated[list[str] | None, typer.Argument(metavar="[NOTEBOOK]...", help="By default, all of them.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Jobs = Annotated[int, typer.Option(min=1, metavar="N", help="Run N notebooks at once. Their memory adds up.")]


class _TakesPairs(TyperCommand):
    """Typer has no annotation for an option that both repeats and takes two values."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        next(option for option in self.params if option.name == "pairs").nargs = 2


@app.command()
def build(
    stored: Annotated[bool, typer.Option("--stored", help="Show the stored outputs; run nothing.")] = False,
    params: ParameterFile = None,
    jobs: Jobs = 1,
    edition: Annotated[
        Literal["full", "student"],
        typer.Option(help="`student` writes a site and notebooks without solutions, in _build/student."),
    ] = "full",
) -> None:
    """Run the notebooks that changed, and render the site in _build/html."""
    if stored and params is not None:
        raise InputError("--stored runs nothing, so --params would have no effect. Leave one of them out.")
    if not stored:
        _require_torch()
    book = find_book()
    values = parameter_files.for_book(book, params)
    from circuitbook.book import site

    home = book.root if root_around(Path.cwd()) else Path.cwd()
    student = edition == "student"
    front_page = site.build(book, values, home / "_build", stored=stored, jobs=jobs, student=student)
    if student:
        print(f"Hand out {front_page.parents[1]}: the site, notebooks and library, without solutions.")
    print(f"Open {front_page}")


@app.command("list")
def list_notebooks() -> None:
    """Show the notebooks, with their parameters, minutes and memory."""
    print("\n\n".join(_describe(notebook) for notebook in find_book().notebooks.values()))


@app.command(cls=_TakesPairs)
def run(
    name: Name,
    out: Out,
    pairs: Pairs = None,
    params: ParameterFile = None,
) -> None:
    """Run one notebook, and write its page, figures, tables and results.json."""
    _require_torch()
    book, out = find_book(), expanded(out)
    notebook = book.notebook(name)
    values = parameter_files.for_notebook(book, notebook, params, pairs or [])
    from circuitbook.book import runs

    if moved := runs.run(book, notebook, values, out):
        print(f"Moved the earlier results, and any file in the way, to {moved}")
    print(f"Open {out / runs.REPORT}")


app.command()(discover)


@app.command(cls=_TakesPairs)
def record(
    name: Name,
    recording: Annotated[str, typer.Option("--as", metavar="NAME", help="Writes book/results/NAME.json.")],
    pairs: Pairs = None,
    params: ParameterFile = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite a recording of that name.")] = False,
) -> None:
    """Run one notebook, and keep its tables and claims for the book to show as a recorded run."""
    _require_torch()
    book = _own_book()
    notebook = book.notebook(name)
    values = parameter_files.for_notebook(book, notebook, params, pairs or [])
    from circuitbook.book.record import record_run

    print(f"Wrote {record_run(book, notebook, values, recording, replace=replace)}")


@app.command(cls=_TakesPairs)
def sweep(
    name: Name,
    grid: Annotated[
        str,
        typer.Option(
            metavar="FILE", help="A YAML file of values to combine, or the name of one in book/params."
        ),
    ],
    out: Out,
    pairs: Pairs = None,
    params: ParameterFile = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="A Dask scheduler, such as tcp://HOST:8786.")
    ] = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Cells to run at once. By default, as cores and memory allow."),
    ] = None,
    reuse: Annotated[
        bool, typer.Option("--reuse", help="Keep finished cells even if the code or its files have changed.")
    ] = False,
) -> None:
    """Run one notebook over a grid of parameters, and gather results.csv. Run it again to resume."""
    _require_torch()
    from circuitbook.book.sweeps import grids

    book = find_book()
    notebook = book.notebook(name)
    cells = grids.read(book, notebook, grid, params, pairs or [])
    from circuitbook.book.sweeps.sweep import run_sweep

    table = run_sweep(book, notebook, cells, expanded(out), scheduler=scheduler, workers=workers, reuse=reuse)
    print(f"Open {table}")


@app.command()
def fetch(
    models: Annotated[
        list[str] | None, typer.Argument(metavar="[MODEL]...", help="By default, those that the book uses.")
    ] = None,
) -> None:
    """Download models now, to work without a network later."""
    from circuitbook.book import downloads

    failed = False
    for model in models or downloads.models_used(find_book()):
        try:
            print(f"{model} is in {downloads.fetch(model)}")
        except InputError as error:
            print(error, file=sys.stderr)
            failed = True
    if failed:
        raise typer.Exit(2)


@app.command()
def new(folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")]) -> None:
    """Copy the book's sources, to edit them."""
    from circuitbook.book.sources import copy_book

    copy_book(find_book(), folder := expanded(folder))
    print(f"Copied the book to {folder}. Run `circuitbook build` there.")


@app.command()
def refresh(
    names: Names = None,
    jobs: Jobs = 1,
    setup: Annotated[
        bool, typer.Option("--setup", help="Only write the set-up cells, with the repository's address.")
    ] = False,
) -> None:
    """Run notebooks with their defaults, and store the outputs in notebooks/."""
    from circuitbook.book import handouts, stored
    from circuitbook.book.configuration import repository_of
    from circuitbook.book.jobs import for_each

    book = _own_book()
    if setup:
        handouts.update(_chosen(book, names), repository_of(book))
    else:
        _require_torch()
        for_each(_chosen(book, names), lambda notebook, _: stored.refresh(book, notebook), jobs)


@app.command()
def verify(names: Names = None, jobs: Jobs = 1) -> None:
    """Check with nbval that a rerun gives the outputs stored in notebooks/."""
    _require_torch()
    from circuitbook.book import stored

    book = find_book()
    stored.verify(book, _chosen(book, names), jobs)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a pipe on Windows cannot take every character
    try:
        with warnings.catch_warnings():
            warnings.showwarning = partial(_show_warning, warnings.showwarning)
            app(arguments, prog_name="circuitbook")
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            _stop("Stopped. Earlier results are kept: run the command again to finish.", INTERRUPTED)
        raise
    except InputError as error:
        _stop(str(error), 2)
    except ModuleNotFoundError as error:
        if not error.name or "." in error.name:  # a package is broken, not absent
            raise
        _stop(_lacks(error.name), 2)
    except RunError as error:
        _stop(str(error), 1)
    except OSError as error:
        if message := no_room(error, error.filename or "to the disk"):
            _stop(message, 2)
        if error.errno is None:
            raise
        _stop(f"Cannot use {error.filename}: {error.strerror}." if error.filename else str(error), 2)


def _show_warning(others: Callable[..., None], message: Any, category: type[Warning], *place: Any) -> None:
    if issubclass(category, InputWarning):
        print(f"Warning: {message}", file=sys.stderr)
    else:
        others(message, category, *place)


def _stop(message: str, status: int) -> NoReturn:
    print(capped(message), file=sys.stderr)
    sys.exit(status)


def _require_torch() -> None:
    """`make read` leaves it out. A notebook would find that out only in its kernel."""
    if importlib.util.find_spec("torch") is None:
        raise InputError(_lacks("torch"))


def _lacks(package: str) -> str:
    return (
        f"This command needs {package}, which is not installed. "
        "In the project's folder, run `make install`, or `python install.py` in an environment of your own."
    )


def _own_book() -> Book:
    if (root := root_around(Path.cwd())) is None:
        raise InputError(
            "This writes into the book, so run it inside a book. `circuitbook new DIR` makes one."
        )
    return Book(root)


def _chosen(book: Book, names: list[str] | None) -> list[Notebook]:
    return [book.notebook(name) for name in names or book.notebooks]


def _describe(notebook: Notebook) -> str:
    units = {"minutes": "min", "memory_gb": "GB"}
    cost = ", ".join(
        f"{notebook.settings[key]} {unit}" for key, unit in units.items() if key in notebook.settings
    )
    lines = {f"{p.name}: {p.type} = {p.default!r}": p.doc for p in notebook.parameters.values()}
    width = max(map(len, lines), default=0)
    heading = f"{notebook.name}  ({cost})" if cost else notebook.name
    return "\n".join([heading, *(f"  {line:{width}}  {doc}".rstrip() for line, doc in lines.items())])
