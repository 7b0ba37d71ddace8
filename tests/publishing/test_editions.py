"""A book of three chapters, one of them dropped, built from stored outputs in both editions."""

import importlib
import json
import os
import re
import subprocess
import venv
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

import nbformat
import pytest
from bs4 import BeautifulSoup
from nbformat.v4 import new_code_cell, new_markdown_cell, new_output
from tiny_books import PROJECT, cli, make_book, snapshot, write, write_notebook

import circuitbook
from circuitbook import InputError
from circuitbook.book import editions, site
from circuitbook.book.configuration import repository_of
from circuitbook.book.handouts import handout
from circuitbook.book.pages import api
from circuitbook.book.sources import Book
from circuitbook.publishing import Claim, claims

ADDRESS = "https://github.com/OWNER/NAME"
SECRETS = {
    "prose": "zebrafish",
    "code": "quokka",
    "output": "axolotl",
    "page": "narwhal",
    "quiz": "wombat",
    "spare": "pangolin",
}
CONTENTS = """\
format: jb-book
root: book/index
parts:
- caption: Kept
  chapters:
  - file: notebooks/part/demo
- caption: Emptied
  chapters:
- caption: For instructors
  chapters:
  - file: book/teaching
    sections:
    - file: book/teaching/quizzes
- caption: Manual
  chapters:
  - file: docs/prompts
"""
DECK = """\
# A deck

## One

:::{book-figure} part/demo curve
- It rises.
:::

## Two

:::{book-figure} other/dropped curve
It is gone.
:::
"""
FRONT_PAGE = """\
# Front page

See {doc}`../notebooks/other/dropped`, [the *other* one](../notebooks/other/dropped.ipynb#a-notebook),
[that again](../notebooks/other/dropped) and {doc}`teaching`.
Take {download}`it <../notebooks/part/demo.ipynb>`.

```{circuit-view} other/dropped
```

```{tally}
```

:::{chapter} part
:claims: Words of no claim; Second
## A kept chapter
:::

:::{chapter} other
## A dropped chapter
:::

```{scorecard}
```

```{api} circuitbook
```
"""


def claim(statement, ours, setting="8 prompts"):
    known = {"paper": "<b>9</b>", "paper_setting": "Table 1", "measure": "the gain", "at_least": 1}
    return Claim(statement=statement, ours=ours, interval=(ours - 0.5, ours + 0.5), setting=setting, **known)


def shown(html="", *made, tags=(), source="pass"):
    marks = {"circuitbook": {"claims": [claims.to_row(each) for each in made]}}
    output = new_output("display_data", {"text/html": html}, metadata=marks)
    return new_code_cell(source, outputs=[output], metadata={"tags": list(tags)})


def add_cells(path, *cells):
    notebook = nbformat.read(path, 4)
    notebook.cells += cells
    nbformat.write(notebook, path)


def set_address(root, address):
    config = (root / "_config.yml").read_text("utf-8")
    write(root / "_config.yml", config.replace('url: ""', f"url: {address}"))


def article(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser").find("article")


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = make_book(tmp_path_factory.mktemp("editions"), prose="**Is it so?**")
    set_address(root, ADDRESS)
    write(root / "_toc.yml", CONTENTS)
    write(root / "book/index.md", FRONT_PAGE)
    write(root / "book/teaching.md", f"# For instructors\n\nThe answer is {SECRETS['page']}.\n")
    write(root / "book/teaching/quizzes.md", f"# Quizzes\n\nThe answer is {SECRETS['quiz']}.\n")
    write(root / "book/slides/one.md", DECK)
    write(root / "docs/prompts.md", "# All about prompts\n")
    curve = shown(
        "<details><summary>More</summary><figure><figcaption>A curve.</figcaption></figure></details>"
    )
    curve.outputs[0].metadata.circuitbook.name = "curve"
    attention = (PROJECT / "tests/stored/v1/attention_output.html").read_text("utf-8")  # it links a script
    folded = f"<details><summary>Solution</summary>\n\n{SECRETS['prose']}\n\n</details>"
    add_cells(
        root / "notebooks/part/demo.ipynb",
        shown(attention),
        curve,
        shown('<figure><iframe title="circuit of 2 edges"></iframe><figcaption>Ours.</figcaption></figure>'),
        shown(
            "", claim("First", 2.25), claim("Second", 1.25), claim("Second", -3, "recorded run: 99 prompts")
        ),
        shown("", replace(claim("Our own", 2.25), kind="ours")),
        new_code_cell("def double(x): ...", metadata={"tags": ["exercise"]}),
        new_markdown_cell(folded, metadata={"tags": ["solution"]}),
        shown(SECRETS["output"], claim("Third", 5), tags=["solution"], source=f"{SECRETS['code']} = 1"),
    )
    dropped = write_notebook(root, "other/dropped", SECRETS["spare"])
    add_cells(dropped, shown('<iframe title="circuit of 7 edges"></iframe>', claim("Fourth", 2)))
    for edition in ("full", "student"):
        outcome = cli(root, "build", "--stored", "--edition", edition)
        assert outcome.status == 0, outcome.err
    return root


def holders(folder, word):
    files = snapshot(folder)
    for name in [name for name in files if name.endswith("objects.inv")]:
        files[name] = zlib.decompress(files[name].split(b"\n", 4)[4])
    return {name for name, content in files.items() if word.lower().encode() in content.lower()}


def test_no_file_of_the_student_edition_holds_a_solution_or_leads_to_one(root):
    for word in [*SECRETS.values(), f"{ADDRESS}@", "colab.research", "book/teaching.html"]:
        assert holders(root / "_build/student", word) == set(), word
    # The same search does find them in the full edition.
    for kind in ("prose", "code", "output"):
        found = holders(root / "_build/html", SECRETS[kind])
        assert {"notebooks/part/demo.html", "_sources/notebooks/part/demo.ipynb", "searchindex.js"} <= found
    assert "book/teaching.html" in holders(root / "_build/html", SECRETS["page"])


def test_students_get_a_book_of_their_own_with_the_stubs(root):
    folder = root / "_build/student"
    assert "part/demo" in cli(folder, "list").out and "other/dropped" not in cli(folder, "list").out
    notebook = (folder / "notebooks/part/demo.ipynb").read_text("utf-8")
    assert "def double" in notebook and "def double" in article(folder / "html/notebooks/part/demo.html").text
    assert notebook == (folder / "html/_sources/notebooks/part/demo.ipynb").read_text("utf-8")


def test_the_students_wheel_is_linked_from_the_front_page_and_holds_no_solution(root, tmp_path):
    front_page = root / "_build/student/html/book/index.html"
    wheel = front_page.parent / article(front_page).select_one("a[href$='.whl']")["href"]
    assert wheel.read_bytes() == (root / "_build/student" / wheel.name).read_bytes()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
    assert holders(tmp_path, "def double") == {"circuitbook/_book/notebooks/part/demo.ipynb"}
    assert [word for word in SECRETS.values() if holders(tmp_path, word)] == []
    assert not article(root / "_build/html/book/index.html").select("a[href$='.whl']")


@pytest.mark.skipif(os.name == "nt", reason="needs symbolic links")
def test_a_students_notebook_installs_the_library_and_goes_on_without_a_restart(root, tmp_path):
    path = root / "_build/student/notebooks/part/demo.ipynb"
    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    # It borrows pip and the dependencies, but not the library.
    (tmp_path / "borrowed").mkdir()
    for each in Path(nbformat.__file__).parents[1].iterdir():
        if "circuitbook" not in each.name:
            (tmp_path / "borrowed" / each.name).symlink_to(each)
    variables = {"PYTHONPATH": str(tmp_path / "borrowed"), "PIP_NO_DEPS": "1", "PIP_NO_INDEX": "1"}
    variables["PIP_COMPILE"] = "0"
    then = (
        "import os; from circuitbook.publishing import book_file\n"
        f"os.chdir({str(tmp_path)!r}); print(book_file('index.md'))"
    )

    def run(folder):
        command = [python, "-c", f"{nbformat.read(path, 4).cells[1].source}\n{then}"]
        return subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, text=True)

    assert "upload it under Files" in run(tmp_path).stderr.splitlines()[-1]
    done = run(path.parent)
    assert done.returncode == 0, done.stderr
    found = Path(done.stdout.splitlines()[-1])
    assert found.is_relative_to(tmp_path / "venv") and found.read_text("utf-8") == FRONT_PAGE
    assert python.with_stem("circuitbook").exists()


def test_a_solution_without_its_tag_stops_the_student_edition(tmp_path):
    make_book(tmp_path, prose="<details><summary>Solution</summary>\n\nFour.\n\n</details>")
    outcome = cli(tmp_path, "build", "--edition", "student")
    assert outcome.status == 2 and "Cell 1 of part/demo" in outcome.err
    assert not (tmp_path / "_build").exists()


def test_the_full_edition_folds_its_solutions(root):
    page = article(root / "_build/html/notebooks/part/demo.html")
    setup, parameters, _, *folds = page.select("details:not([open])")
    assert "Show the set-up" in setup.summary.text and f"git+{ADDRESS}@main" in setup.text
    assert "Show the parameters" in parameters.summary.text
    assert ["Show solution" in fold.summary.text for fold in folds] == [True, True]
    assert SECRETS["prose"] in folds[0].text and SECRETS["output"] in folds[1].text


@pytest.mark.parametrize(("folder", "links"), [("html", ["For instructors", "it"]), ("student/html", ["it"])])
def test_links_to_a_dropped_page_become_text(root, folder, links):
    opening = article(root / "_build" / folder / "book/index.html").p
    assert opening.text == "See A notebook, the other one,\nthat again and For instructors.\nTake it."
    assert [link.text for link in opening.select("a")] == links


def test_the_front_page_and_scorecard_follow_the_contents(root):
    page = article(root / "_build/html/book/index.html")
    assert "A kept chapter" in page.text and "Is it so?" in page.text
    assert "dropped chapter" not in page.text
    assert page.iframe["title"] == "circuit of 2 edges"
    # The recorded run replaces the live one, which could not tell.
    assert [cell.text for cell in page.select(".cb-tally tbody :is(th, td)")] == ["Kept", "1", "0", "1", "0"]
    cards = page.select(".cb-claim")
    assert [card.a.text for card in cards] == ["Second", "First", "Second", "Our own"]
    assert [cards[n].find_previous("h2").text.strip("#") for n in (2, 3)] == [
        "The papers' claims".replace("'", "\N{RIGHT SINGLE QUOTATION MARK}"),
        "Our own questions",
    ]
    assert cards[1].a["href"] == "../notebooks/part/demo.html#claim-first"
    assert "It reports: <b>9</b>." in cards[2].text and "Here: -3 [-3.5 to -2.5]." in cards[2].text


@pytest.mark.parametrize("folder", ["html", "student/html"])
def test_a_deck_quotes_a_figure_and_links_to_its_notebook(root, folder):
    path = root / "_build" / folder / "book/slides/one.html"
    deck = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    first, second = deck.select(".cb-quoted")
    assert first.figcaption.text == "A curve. From A notebook" and not first.details
    assert (first.li.text, second.text.strip()) == ("It rises.", "It is gone.")
    files = [tag.get("src") or tag["href"] for tag in deck.select("script[src], link[rel=stylesheet], a")]
    assert [file for file in files if not (path.parent / file.partition("?")[0]).is_file()] == []


def test_the_manual_is_on_the_site_and_the_api_links_to_it(root):
    link = article(root / "_build/html/book/index.html").find("a", string="docs/prompts.md")
    assert "All about prompts" in article(root / "_build/html/book" / link["href"]).text


@pytest.mark.parametrize("site", ["_build/html", "_build/student/html"])
def test_every_entry_of_the_api_links_to_its_source(root, site):
    def parsed(path):
        return BeautifulSoup(path.read_text("utf-8"), "html.parser")

    [page] = (
        file for file in (root / site / "book").glob("*.html") if "sig-object" in file.read_text("utf-8")
    )
    entries = parsed(page).select("dt.sig-object")
    assert len(entries) > 100
    for entry in entries:
        file, _, anchor = entry.select_one("a:has(.viewcode-link)")["href"].partition("#")
        assert entry["id"].endswith(anchor) and f'id="{anchor}"' in (page.parent / file).read_text("utf-8")


def test_a_download_stands_alone_and_the_address_turns_on_colab(root):
    path = root / "_build/html/notebooks/part/demo.html"
    link = article(path).select_one("a[download]")["href"]
    notebook = nbformat.read(path.parent / link, 4)
    nbformat.validate(notebook)
    assert f'LIBRARY = "git+{ADDRESS}@main"' in notebook.cells[1].source
    assert "../../_static/circuitsvis.js" in path.read_text("utf-8")
    assert (path.parent / "../../_static/circuitsvis.js").is_file()
    assert "../_static" not in json.dumps(notebook)
    colab = "https://colab.research.google.com/github/OWNER/NAME/blob/main/notebooks/part/demo.ipynb"
    assert colab in path.read_text("utf-8")


def test_a_download_has_the_parameters_of_its_page_as_defaults(tmp_path):
    declared = 'é: str = "é"  # a letter\nsizes: list[int] = [\n    1,\n]  # sizes\nn: int = 4'
    page = nbformat.read(write_notebook(tmp_path, "a", parameters=declared), 4)
    page.cells.append(new_code_cell("n = 0", metadata={"tags": ["injected-parameters"]}))
    last = handout(page, {"é": "b", "sizes": [2, 3]}, new_code_cell()).cells[-1]
    assert last.source == "é: str = 'b'  # a letter\nsizes: list[int] = [2, 3]  # sizes\nn: int = 4"


def test_without_an_address_there_is_no_button(tmp_path, monkeypatch):
    monkeypatch.setattr(site, "_render", lambda source: source)
    assert cli(make_book(tmp_path), "build", "--stored").status == 0
    assert "colab" not in (tmp_path / "_build/html/_config.yml").read_text("utf-8")


@pytest.mark.parametrize(
    "address", ["OWNER/NAME", "git@github.com:OWNER/NAME", f"{ADDRESS}/tree/main", "[1]"]
)
def test_a_bad_address_is_refused(tmp_path, address):
    set_address(make_book(tmp_path), address)
    with pytest.raises(InputError, match="is not the address of a repository"):
        repository_of(Book(tmp_path))


@pytest.mark.parametrize("config", ["a: [", "- a", "a: 2026-13-45", "sphinx: a", "repository: a"])
def test_a_damaged_configuration_gets_one_message(tmp_path, config):
    write(make_book(tmp_path) / "_config.yml", config)
    outcome = cli(tmp_path, "build", "--stored")
    assert outcome.status == 2 and "_config.yml" in outcome.err


@pytest.mark.parametrize("module", ["", ".views", ".steering", ".aliasing", ".publishing"])
def test_the_reference_has_exactly_the_public_names(module):
    imported = importlib.import_module(f"circuitbook{module}")
    public = {name for name in imported.__all__ if not isinstance(getattr(imported, name), type(circuitbook))}
    text = api.reference(imported.__name__)
    constants = re.findall(r"\w+", text.partition("\nConstants: ")[2])
    assert {*re.findall(r"\{py:(?:function|class)\} (\w+)", text), *constants} == public
    assert not re.search(r"\{py:\w+\} _|\((self|cls)\b", text)


def test_a_solution_in_a_stray_file_stops_the_student_edition(tmp_path):
    make_book(tmp_path, "pass")
    write(tmp_path / "notebooks/part/demo.ipynb.bak", '"<details><summary>Solution</summary>"')
    with pytest.raises(InputError, match=r"demo\.ipynb\.bak holds a solution"):
        editions.cut_for_students(tmp_path)
