"""install.py's choice of torch, with the real pip and an index in a folder."""

import os
import runpy
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pip
import pytest

SCRIPT = Path(__file__).parents[1] / "install.py"
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a choice")


def index_of(folder, version):
    (project := folder / "torch").mkdir(parents=True)
    name = f"torch-{version}-py3-none-any.whl"
    with zipfile.ZipFile(project / name, "w") as wheel:
        info = f"torch-{version}.dist-info"
        headers = f"Metadata-Version: 2.1\nName: torch\nVersion: {version}\nRequires-Dist: only-on-pypi\n"
        wheel.writestr(f"{info}/METADATA", headers)
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    (project / "index.html").write_text(f'<!doctype html><a href="{name}">{name}</a>')
    return folder.as_uri()


@pytest.fixture
def python(tmp_path):
    """Runs in an empty environment with this pip and none of its settings, beside a pin of torch 1.0."""
    venv.create(tmp_path / "venv", symlinks=True)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "pip").symlink_to(Path(pip.__file__).parent)
    shutil.copy(SCRIPT, tmp_path)
    (tmp_path / "requirements.txt").write_text("torch==1.0\n")
    variables = {"PIP_CONFIG_FILE": os.devnull, "PIP_DISABLE_PIP_VERSION_CHECK": "1", "PIP_NO_CACHE_DIR": "1"}
    variables["PIP_INDEX_URL"] = index_of(tmp_path / "pypi", "1.0")

    def run(*arguments):
        command = [tmp_path / "venv/bin/python", *arguments]
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done, [path.name for path in packages.glob("torch-*")]

    return run


def test_the_cpu_build_is_taken_from_its_index_and_then_kept(python, tmp_path):
    call = "import install, sys; install.install_cpu_build(install.pinned_torch(), sys.argv[1])"
    for index in (index_of(tmp_path / "cpu", "1.0+cpu"), (tmp_path / "gone").as_uri()):
        done, installed = python("-c", call, index)
        assert (done.returncode, installed) == (0, ["torch-1.0+cpu.dist-info"]), done.stderr


def test_without_the_cpu_build_it_stops_before_pypis(python, tmp_path):
    done, installed = python("install.py", "--torch", "cpu", "--cpu-index", (tmp_path / "pypi").as_uri())
    assert (done.returncode, installed) == (1, [])
    assert "TORCH=cuda" in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("system", "driver_says", "choice", "cpu"),
    [
        ("linux", None, "auto", True),
        ("linux", "No devices were found", "auto", True),
        ("linux", "GPU 0: Tesla T4", "auto", False),
        ("linux", "GPU 0: Tesla T4", "cpu", True),
        ("linux", None, "cuda", False),
        ("darwin", None, "auto", False),
        ("win32", None, "cpu", False),
    ],
)
def test_who_gets_the_cpu_build(tmp_path, monkeypatch, system, driver_says, choice, cpu):
    wants_cpu_build = runpy.run_path(str(SCRIPT))["wants_cpu_build"]
    if driver_says:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{driver_says}'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(tmp_path))
        patch.setattr(sys, "platform", system)
        chosen = wants_cpu_build(choice)
    assert chosen == cpu
