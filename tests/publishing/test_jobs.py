"""Several notebooks at once: `--jobs`."""

import os
import signal
import sys
import threading

import nbformat
import pytest
from processes import all_end, held, start  # noqa: F401
from tiny_books import cli, make_book, snapshot, write, write_notebook

from circuitbook.book import jobs, site

# Neither notebook can end before the other has begun.
MEET = """\
import os, pathlib, time
pathlib.Path({mine!r}).touch()
for _ in range(1200):
    if not os.path.exists({other!r}):
        time.sleep(0.05)
print({mine!r}, os.path.exists({other!r}), os.environ["OMP_NUM_THREADS"])"""


def test_a_build_runs_notebooks_together_each_with_its_share_of_the_cores(tmp_path, monkeypatch):
    make_book(tmp_path, MEET.format(mine="demo", other="second"))
    write_notebook(tmp_path, "part/second", MEET.format(mine="second", other="demo"))
    write(tmp_path / "_toc.yml", "root: book/index\nchapters:\n- glob: notebooks/part/*\n")
    monkeypatch.setattr(site, "_render", lambda source: source)
    monkeypatch.setattr(jobs, "cores", lambda: 6)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert cli(tmp_path, "build", "--jobs", 2).status == 0
    for name in ("demo", "second"):
        page = nbformat.read(tmp_path / f"_build/html/notebooks/part/{name}.ipynb", 4)
        assert page.cells[-1].outputs[0].text == f"{name} True 3\n"


def test_after_a_failure_nothing_starts_and_the_first_in_the_book_is_reported():
    together, begun = threading.Barrier(2, timeout=60), []

    def work(name, threads):
        begun.append(name)
        together.wait()
        raise LookupError(name)

    with pytest.raises(LookupError, match="a"):
        jobs.for_each(list("abcd"), work, 2)
    assert sorted(begun) == ["a", "b"]


@pytest.mark.skipif(sys.platform == "win32", reason="sends Ctrl-C as a POSIX terminal does")
def test_ctrl_c_ends_every_job_and_stores_nothing_of_it(start, held, tmp_path):  # noqa: F811
    write_notebook(make_book(tmp_path, held.code), "part/second", "import time; time.sleep(600)")
    before = snapshot(tmp_path / "notebooks")
    refresh = start(tmp_path, "circuitbook", "refresh", "--jobs", 2)
    held.kernel(refresh)
    kernels = refresh.children()
    os.killpg(refresh.pid, signal.SIGINT)
    assert refresh.wait(60) == 130
    all_end(kernels)
    assert snapshot(tmp_path / "notebooks") == before


@pytest.mark.parametrize(("deaths", "status"), [(1, 0), (3, 1)])
def test_a_kernel_that_dies_as_it_starts_gets_three_tries(tmp_path, monkeypatch, deaths, status):
    dying = f"import os\nif len(tries := os.listdir('tries')) < {deaths}:\n"
    write(tmp_path / "site/sitecustomize.py", f"{dying}    os.mkdir(f'tries/{{len(tries)}}'); os._exit(1)")
    (make_book(tmp_path) / "notebooks/part/tries").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    outcome = cli(tmp_path, "refresh")
    assert (outcome.status, len([*tmp_path.glob("notebooks/part/tries/*")])) == (status, deaths)
    assert ("Python died before part/demo began" in outcome.err) == bool(status)
