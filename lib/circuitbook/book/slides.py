"""The decks in book/slides, rendered by sphinx-revealjs into the site beside its pages."""

import shutil
from pathlib import Path

from circuitbook.book.sources import Book

FOLDER = "book/slides"
REVEAL = ("LICENSE", "dist/reveal.js", "dist/reveal.css")  # its themes and plug-ins are not used


def command(book: Book, work: Path) -> list[str]:
    """Sphinx's arguments to render the decks in `work`. There are none if the book has no deck."""
    decks = sorted(deck.stem for deck in (book.root / FOLDER).glob("*.md"))
    if not decks:
        return []
    settings = {
        "extensions": ["myst_parser", "sphinx_revealjs", "circuitbook.book.pages.extension"],
        "myst_enable_extensions": ["colon_fence", "dollarmath"],
        "include_patterns": [f"{FOLDER}/*.md"],
        "root_doc": f"{FOLDER}/{decks[0]}",
        "mathjax_path": "mathjax.js",
        "revealjs_style_theme": "slides.css",
        "revealjs_script_conf": {"width": 1280, "height": 720, "hash": True, "slideNumber": "c/t"}
        | {"navigationMode": "linear", "transition": "none", "center": False, "controls": False},
    }
    work.mkdir()
    (work / "conf.py").write_text(
        "".join(f"{name} = {value!r}\n" for name, value in settings.items()), "utf-8"
    )
    return ["-b", "revealjs", "-c", str(work), "-W", "--keep-going", "-q", str(book.root), str(work / "out")]


def add_to(site: Path, work: Path) -> None:
    shutil.copytree(work / "out" / FOLDER, site / FOLDER, dirs_exist_ok=True)
    for file in (f"_static/revealjs/{name}" for name in REVEAL):
        (site / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(work / "out" / file, site / file)
