"""The pinned downloads, against a server of our own."""

import hashlib
import json
import re
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from circuitbook import InputError
from circuitbook.publishing import book_file, book_files, download

FILES = {"one.csv": b"a,b\r\n1,2\r\n", "deep/er/two.json": b"{}"}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The server's folder."""
    root = tmp_path / "served"
    (root / "deep/er").mkdir(parents=True)
    for name, content in FILES.items():
        (root / name).write_bytes(content)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        checksums = {name: hashlib.sha256(content).hexdigest() for name, content in FILES.items()}
        source = {"url": f"http://127.0.0.1:{server.server_port}/", "files": checksums}
        (tmp_path / "downloads.json").write_text(json.dumps({"sources": {"theirs": source}}))
        monkeypatch.setattr(book_files, "book_file", lambda name: tmp_path / "downloads.json")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield root
        server.shutdown()


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_files_arrive_once(served, tmp_path):
    assert contents(download("theirs", tmp_path / "my data")) == FILES
    (served / "one.csv").unlink()
    assert contents(download("theirs", str(tmp_path / "my data"))) == FILES


def test_a_changed_file_is_not_kept(served, tmp_path):
    (served / "one.csv").write_bytes(b"<html>Log in to this network</html>")
    with pytest.raises(InputError, match="wrong checksum"):
        download("theirs", tmp_path / "data")
    assert contents(tmp_path / "data") == {}


def test_a_file_of_the_users_is_never_replaced(served, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/one.csv").write_bytes(b"mine")
    with pytest.raises(InputError, match="Move it away"):
        download("theirs", tmp_path / "data")
    assert contents(tmp_path / "data") == {"one.csv": b"mine"}


def test_each_failure_names_its_remedy(served, tmp_path):
    for source, folder, remedy in [
        ("thiers", tmp_path, "theirs"),
        ("theirs", None, "needs a folder"),
        ("theirs", served / "one.csv", "Choose another folder"),
    ]:
        with pytest.raises(InputError, match=remedy):
            download(source, folder)
    (served / "deep/er/two.json").unlink()
    with pytest.raises(InputError, match=r"or save that file as .*two\.json"):
        download("theirs", tmp_path / "data")


def test_the_books_sources_are_pinned_to_a_commit():
    sources = json.loads(book_file("data/downloads.json").read_bytes())["sources"]
    assert len(sources["gemma_graphs"]["files"]) == 30
    for source in sources.values():
        assert re.fullmatch(
            r"https://raw\.githubusercontent\.com/[^/]+/[^/]+/[0-9a-f]{7,40}/.+/", source["url"]
        )
        assert all(re.fullmatch("[0-9a-f]{64}", checksum) for checksum in source["files"].values())
