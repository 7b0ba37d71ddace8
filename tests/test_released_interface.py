"""What was released stays callable as it was. Never regenerate a pinned file: each release gets its own."""

import json
import os
import subprocess
import sys
from dataclasses import make_dataclass
from pathlib import Path
from typing import Literal

import pytest
import typer

from interface import breaks, describe, of_commands, of_object

RELEASES = sorted((Path(__file__).parent / "stored").glob("interface_*.json"))


def test_nothing_that_was_released_is_broken():
    assert RELEASES
    now = describe()
    for file in RELEASES:
        assert list(breaks(json.loads(file.read_text("utf-8")), now)) == [], file.name


@pytest.mark.parametrize(
    ("now", "complaint"),
    [
        (lambda a, b=1, *, c=2: 0, None),
        (lambda a, b=1, new=0, *, newer=0, c=2: 0, None),
        (lambda a=0, b=1, c=2, **more: 0, None),
        (lambda a, b=1: 0, "c is gone"),
        (lambda renamed, b=1, *, c=2: 0, "a is gone"),
        (lambda b=1, a=0, *, c=2: 0, "the position of a was 0, and is 1"),
        (lambda a, new=0, b=1, *, c=2: 0, "the position of b was 1, and is 2"),
        (lambda a, *, b=1, c=2: 0, "the position of b was 1, and is gone"),
        (lambda a, /, b=1, *, c=2: 0, "the use by name of a"),
        (lambda a, b=1, *, c=2, new: 0, "new is new and required"),
        (lambda a, b=1, *, c=3: 0, "the default of c was 2, and is 3"),
        (lambda a, b, *, c=2: 0, "the default of b was 1, and is gone"),
        (7, "can no longer be called"),
    ],
)
def test_the_check_allows_a_function_to_grow_and_nothing_else(now, complaint):
    found = "\n".join(breaks(of_object("f", lambda a, b=1, *, c=2: 0), of_object("f", now)))
    assert complaint in found if complaint else found == ""


def test_the_check_notices_lost_fields_properties_and_operators():
    members = {"size": property(len), "top": lambda self, k=1: 0, "__and__": lambda self, other: 0}
    before = make_dataclass("C", ["kept", "lost"], namespace=members)
    now = make_dataclass("C", ["kept"], namespace={"top": lambda self, k=2: 0, "new": property(len)})
    assert set(breaks(of_object("C", before), of_object("C", now))) == {
        "C: lost is gone",
        "C.lost is gone",
        "C.size is gone",
        "C.__and__ is gone",
        "C.top: the default of k was 1, and is 2",
    }


def test_the_check_notices_changed_commands():
    before, now = typer.Typer(), typer.Typer()
    for app, name in ((before, "old"), (now, "new")):
        app.command(name)(lambda: 0)

    @before.command("run")
    def _(first: str, second: str, jobs: int = 1, edition: Literal["a", "b"] = "a"): ...

    @now.command("run")
    def _(second: str, first: str, workers: int = 1, edition: Literal["a", "c"] = "a"): ...

    assert set(breaks(of_commands(before), of_commands(now))) == {
        "command old is gone",
        "command run: the position of first was 0, and is 1",
        "command run: the position of second was 1, and is 0",
        "command run: --jobs is gone",
        "command run --edition b is gone",
    }


def test_the_released_makefile_finds_its_plugin(tmp_path):
    command = [sys.executable, "-m", "pytest", "-p", "circuitbook.publishing.nbval_plugin", "--help"]
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "--only-notebook" in subprocess.check_output(command, cwd=tmp_path, env=alone, text=True)
