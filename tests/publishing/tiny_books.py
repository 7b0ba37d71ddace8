"""Small books with the project's own configuration, and the command line to try them with."""

import contextlib
import csv
import io
import shutil
from dataclasses import dataclass
from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from circuitbook.cli import main

PROJECT = Path(__file__).parents[2]
PARAMETERS = """\
n: int = 4  # prompts to use
rate: float = 0.5  # a rate
label: str = "# one"  # a label
layers: list[int] = [1, 2]  # layers to show
fast: bool = True  # skip the slow part
prompts: str | None = None  # a prompt file"""

# One of everything that a notebook can show.
SHOWCASE = (
    """\
import pandas as pd
from matplotlib import pyplot as plt
from circuitbook import views
from circuitbook.publishing import code, keep, record, say, show_figure, show_table, show_view""",
    """\
fig, ax = plt.subplots(figsize=(4, 2))
ax.plot(range(n))
show_figure(fig, "line", caption="A line of slope $s_1$.", alt="A rising line")""",
    """\
frame = pd.DataFrame({"token": [" Mary", "<q>", "$a$", "=1+1"], "score": [1 / 3, 2, 3, -4]})
show_table(frame, "tokens", caption="Scores of edges such as a->b<v>.")""",
    """\
view = views.attention(["a", "b"], [[1.0, 0.0], [0.5, 0.5]])
show_view(view, "heads", caption="Attention.")
keep(view, "kept.html")""",
    """\
say(f"We used **{n}** prompts labelled {code(label)}.")
record(n=n, rate=rate, label=label, layers=str(layers), fast=fast, gap=float("nan"))""",
)


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


def cli(folder: Path, *arguments: object) -> Outcome:
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.chdir(folder), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Outcome(status, out.getvalue(), err.getvalue())


def make_book(root: Path, *cells: str, prose: str = "Some prose.") -> Path:
    """A book whose contents hold one notebook, part/demo."""
    shutil.copytree(PROJECT / "book" / "_static", root / "book" / "_static")
    shutil.copy(PROJECT / "_config.yml", root)
    toc = "format: jb-book\nroot: book/index\nparts:\n- caption: Part\n  chapters:\n"
    write(root / "_toc.yml", f"{toc}  - file: notebooks/part/demo\n")
    write(root / "book" / "index.md", "# Front page\n")
    write(root / "book" / "references.bib", "")
    write_notebook(root, "part/demo", *cells, prose=prose)
    return root


def write_notebook(root: Path, name: str, *cells: str, parameters: str = PARAMETERS, prose: str = "") -> Path:
    start = [
        new_markdown_cell(f"# A notebook\n\n{prose}"),
        new_code_cell(parameters, metadata={"tags": ["parameters"]}),
    ]
    metadata = {
        "circuitbook": {"minutes": 2, "memory_gb": 1.5},
        "kernelspec": {"name": "of-another-machine", "display_name": "Python", "language": "python"},
    }
    notebook = new_notebook(cells=[*start, *map(new_code_cell, cells)], metadata=metadata)
    return write(root / "notebooks" / f"{name}.ipynb", nbformat.writes(notebook))


def write(path: Path, text: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def snapshot(folder: Path) -> dict[str, bytes]:
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_shows_everything(tab, path: Path) -> None:
    """Check in a browser the page that SHOWCASE makes when n is 3."""
    page = tab.open(path)
    page.wait_for_selector("figcaption mjx-container svg")
    page.frame_locator("figure iframe").locator("canvas").first.wait_for()
    assert page.get_by_alt_text("A rising line").evaluate("image => image.naturalWidth") > 100
    assert page.locator(".cb-table td:first-child").all_inner_texts() == ["␣Mary", "<q>", "$a$", "=1+1"]
    assert page.locator("p strong", has_text="3").count() == 1
    assert "n = 3" in page.locator("pre", has_text="This run used").inner_text()
    assert tab.requests == []
    assert tab.errors == []
