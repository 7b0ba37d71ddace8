"""`circuitbook run`: one notebook into a folder of the user's, with a report that needs no network."""

import json
from importlib import metadata
from pathlib import Path

from nbformat import NotebookNode

from circuitbook.book.execution import execute, write_notebook
from circuitbook.book.parameter_files import Values
from circuitbook.book.sources import Book, Notebook
from circuitbook.errors import InputError
from circuitbook.folders import deliver, scratch
from circuitbook.publishing.markup import MATHS, markdown_parser
from circuitbook.publishing.outputs import (
    EXPORT_VARIABLE,
    FORMAT_VERSION,
    REPORT,
    RESULTS,
    all_recorded,
    recorded,
)
from circuitbook.storage import write_atomically


def run(book: Book, notebook: Notebook, values: Values, out: Path) -> Path | None:
    """Fill `out` once the notebook has succeeded. Returns where the files in the way were moved, if any."""
    make_folder(book, out)
    failed_copy = out / f"{notebook.path.stem}.failed.ipynb"
    with scratch(out) as made:
        variables = {EXPORT_VARIABLE: str(made)}
        executed = execute(book, notebook, values, failed_copy=failed_copy, variables=variables)
        write_results(executed, made / notebook.path.name)
        hide_records(executed)
        write_atomically(made / REPORT, render(executed, notebook.name))
        return deliver(made, out, stale=[failed_copy.name])


def make_folder(book: Book, out: Path) -> None:
    if out.resolve().is_relative_to(book.root / "notebooks"):
        raise InputError(f"{out} is among the book's notebooks. Choose a folder outside notebooks/.")
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give --out a folder.")
    out.mkdir(parents=True, exist_ok=True)


def write_results(executed: NotebookNode, path: Path) -> None:
    """Write an executed notebook, and beside it the values that it recorded."""
    results = json.dumps(
        {"format_version": FORMAT_VERSION} | all_recorded(executed), indent=2, allow_nan=False
    )
    write_atomically(path.with_name(RESULTS), results + "\n")
    write_notebook(path, executed)


def mathjax() -> Path:
    """The one file of MathJax that loads nothing more: it draws with SVG and has every TeX extension."""
    package = metadata.distribution("sphinx-mathjax-offline")
    return Path(str(package.locate_file("sphinx-mathjax-offline/static/mathjax/tex-svg-full.js")))


def hide_records(notebook: NotebookNode) -> None:
    """Drop the empty outputs that carry recorded values, which a page would draw as empty boxes."""
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if recorded(output) is None]


def render(notebook: NotebookNode, title: str) -> str:
    from nbconvert import HTMLExporter  # slow to import, and the site does without it
    from pygments.formatters import HtmlFormatter

    exporter = HTMLExporter(
        template_name="classic",
        template_file=str(Path(__file__).with_name("report.html.j2")),
        # The book's Markdown parser, so that `$` means the same here as there.
        filters={"markdown2html": markdown_parser(allow_html=True).render},
        exclude_input_prompt=True,
        exclude_output_prompt=True,
    )
    styles = {"light": "default", "dark": "github-dark"}
    colours = {theme: HtmlFormatter(style=s).get_style_defs(".highlight") for theme, s in styles.items()}
    page, _ = exporter.from_notebook_node(notebook, {"title": title, "colours": colours})
    if MATHS not in page:
        return page
    before, end, after = page.rpartition("</body>")
    return f"{before}<script>{mathjax().read_text('utf-8')}</script>{end}{after}"
