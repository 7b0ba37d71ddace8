"""The Sphinx extension that every build loads: our directives, and links that outlive their page."""

import glob
import posixpath
from functools import cache
from html import escape
from pathlib import Path
from typing import Any, ClassVar

from docutils import nodes
from docutils.parsers.rst import directives
from docutils.statemachine import StringList
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.config import Config
from sphinx.environment import BuildEnvironment
from sphinx.transforms.post_transforms import SphinxPostTransform
from sphinx.util import docname_join
from sphinx.util.docutils import SphinxDirective
from sphinx.util.matching import patmatch
from sphinx.util.osutil import relative_uri

from circuitbook.book.pages import findings, quoting
from circuitbook.book.sources import Book, Notebook
from circuitbook.errors import InputError
from circuitbook.publishing import cards
from circuitbook.publishing.markup import HIDDEN_MATHS, MATHS

SUFFIXES = (".ipynb", ".md")
HEADINGS = {"paper": "The papers' claims", "ours": "Our own questions", "check": "Checks"}


class Generated(SphinxDirective):
    """A directive that stands for MyST text, made from the notebooks as this build shows them."""

    def text(self, book: Book) -> str:
        raise NotImplementedError

    def run(self) -> list[nodes.Node]:
        try:
            text = self.text(_book(self.env))
        except InputError as error:
            raise self.error(str(error)) from None
        holder = nodes.Element()
        self.state.nested_parse(StringList(text.split("\n")), self.content_offset, holder, match_titles=True)
        return holder.children

    def url(self, page: str) -> str:
        return relative_uri(f"{self.env.docname}.html", f"{page}.html")

    def quoted(self, output: str, notebook: Notebook) -> str:
        """An output, with a link to its notebook at the end of its caption."""
        link = f'<a href="{escape(self.url(notebook.page))}">{escape(quoting.title(notebook.path))}</a>'
        source = f'<span class="cb-source">From {link}</span>'
        before, end, after = output.rpartition("</figcaption>")
        shown = f"{before} {source}{end}{after}" if end else f"{output}<p>{source}</p>"
        return "\n\n".join([_raw(shown), HIDDEN_MATHS if MATHS in output else ""])

    def cards(self, found: list[cards.Card]) -> str:
        return _raw("\n".join(findings.row(each, self.url) for each in found))


class Tally(Generated):
    """The verdicts of each part, counted."""

    def text(self, book: Book) -> str:
        return _raw(findings.tally_table(book.parts))


class Scorecard(Generated):
    """A row for each claim, by part: first the papers', and then our own questions and our checks."""

    def text(self, book: Book) -> str:
        found = {caption: findings.findings(notebooks) for caption, notebooks in book.parts.items()}
        blocks = []
        for kind, heading in HEADINGS.items():
            parts = {caption: [each for each in some if each.kind == kind] for caption, some in found.items()}
            blocks += [f"## {heading}"] if any(parts.values()) else []
            blocks += [f"### {caption}\n\n{self.cards(some)}" for caption, some in parts.items() if some]
        return "\n\n".join(blocks)


class Chapter(Generated):
    """The content, then the notebooks of a folder and some of their claims; nothing if it was dropped.

    `:claims:` has some words of each claim to show, with `;` between them. Left empty, it shows none.
    """

    required_arguments, has_content = 1, True
    option_spec: ClassVar = {"claims": directives.unchanged}

    def text(self, book: Book) -> str:
        notebooks = [nb for nb in book.contents if nb.name.startswith(f"{self.arguments[0]}/")]
        if not notebooks:
            return ""
        listed = "\n".join(f"- {{doc}}`/{nb.page}`. {quoting.question(nb)}" for nb in notebooks)
        found = findings.findings(notebooks)
        wanted = filter(None, map(str.strip, self.options.get("claims", "").split(";")))
        # Other parameters may give other claims, so words that match none are no error.
        firsts = (next((each for each in found if w in each.statement), None) for w in wanted)
        by_default = [] if self.options.get("claims") == "" else found[:1]
        chosen = list(filter(None, firsts)) or by_default
        return "\n\n".join(["\n".join(self.content), listed, self.cards(chosen)])


class CircuitView(Generated):
    """The circuit that the named notebook draws or, failing that, the first that any does."""

    optional_arguments = 1

    def text(self, book: Book) -> str:
        for notebook in sorted(book.contents, key=lambda nb: nb.name not in self.arguments):
            if view := quoting.circuit_view(notebook):
                return self.quoted(view, notebook)
        return ""


class BookFigure(Generated):
    """A notebook's figure, diagram or table, by its name, and the content beside it.

    Other parameters or contents may leave the figure out, and then the content stands alone.
    """

    required_arguments, has_content = 2, True

    def text(self, book: Book) -> str:
        blocks, (name, figure) = [], self.arguments
        for notebook in (nb for nb in book.contents if nb.name == name):
            if shown := quoting.figure(notebook, figure):
                blocks += [self.quoted(shown, notebook)]
        if self.content:
            blocks += ["\n".join(["::::::{container} cb-beside", *self.content, "::::::"])]
        return "\n\n".join([":::::::{container} cb-quoted", *blocks, ":::::::"])


class UnlinkLeftOutPages(SphinxPostTransform):
    """A link to a page that exists, but not in this build, becomes plain text. Any other must resolve."""

    default_priority = 8  # before MyST and Sphinx resolve links

    def run(self, **kwargs: Any) -> None:
        for link in list(self.document.findall(addnodes.pending_xref)):
            page = self._page(link)
            if page and page not in self.env.found_docs and (title := self._title(page)):
                explicit = link.get("refexplicit")
                link.replace_self(list(link[0].children) if explicit else nodes.Text(title))

    def _page(self, link: addnodes.pending_xref) -> str | None:
        if link["reftype"] not in ("doc", "myst"):
            return None
        if link["refdomain"] == "doc":  # MyST has found the file already
            return link["reftarget"]
        page = docname_join(link.get("refdoc", self.env.docname), link["reftarget"].partition("#")[0])
        stem, suffix = posixpath.splitext(page)
        return stem if suffix in SUFFIXES else page

    def _title(self, page: str) -> str | None:
        files = (Path(self.env.srcdir, page + suffix) for suffix in SUFFIXES)
        titles = (quoting.title(file) for file in files if file.is_file())
        return next(titles, self.config.circuitbook_left_out.get(page))


class LinkTerms(SphinxPostTransform):
    """Notebooks link to glossary.md#term-NAME, since Jupyter would show the role `term` raw."""

    default_priority = 8

    def run(self, **kwargs: Any) -> None:
        terms = {
            anchor: name
            for name, _, kind, _, anchor, _ in self.env.domains["std"].get_objects()
            if kind == "term"
        }
        for link in self.document.findall(addnodes.pending_xref):
            if name := terms.get(link.get("reftargetid")):
                link.attributes.update(refdomain="std", reftype="term", reftarget=name)


@cache
def _book(build: BuildEnvironment) -> Book:
    return Book(Path(build.srcdir))


def _raw(html: str) -> str:
    # No line of it can close the fence, since it is indented by more than a closing fence may be.
    return "~~~{raw} html\n    " + html.replace("\n~", "\n    ~") + "\n~~~" if html else ""


def _leave_out_the_rest(app: Sphinx, config: Config) -> None:
    """sphinx-external-toc reads paths as patterns, so under `book [v2]` it finds no file to leave out."""
    if not getattr(config, "external_toc_exclude_missing", False):  # the slides have no contents
        return
    listed, rest = config.external_site_map, []
    for suffix in config.source_suffix:
        for path in Path(app.srcdir).rglob(f"*{suffix}"):
            file = path.relative_to(app.srcdir).as_posix()
            page = file.removesuffix(suffix)
            if not (file in listed or page in listed or any(patmatch(page, each) for each in listed.globs())):
                rest.append(glob.escape(file))
    config.exclude_patterns = [*config.exclude_patterns, *rest]


def _drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: object) -> None:
    """Jupyter Book loads Thebe's settings twice, which is a script error on every page."""
    if not app.config.html_theme_options.get("launch_buttons", {}).get("thebe"):
        scripts = context["script_files"]
        scripts[:] = [s for s in scripts if "thebe" not in f"{s.filename}{s.attributes.get('body')}"]


def setup(app: Sphinx) -> None:
    app.add_config_value("circuitbook_left_out", {}, "env")  # the title of each page that an edition lacks
    app.add_directive("tally", Tally)
    app.add_directive("scorecard", Scorecard)
    app.add_directive("chapter", Chapter)
    app.add_directive("circuit-view", CircuitView)
    app.add_directive("book-figure", BookFigure)
    app.add_post_transform(UnlinkLeftOutPages)
    app.add_post_transform(LinkTerms)
    app.connect("config-inited", _leave_out_the_rest, priority=901)  # once the contents have been read
    app.connect("html-page-context", _drop_thebe)
