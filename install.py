"""Install the pinned packages and the library into the Python that runs this, as make does for .venv."""

import argparse
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

PROJECT = Path(__file__).resolve().parent
CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--read", action="store_true", help="only what rendering the stored outputs needs")
    parser.add_argument(
        "--torch",
        choices=["auto", "cpu", "cuda"],
        default="auto",
        help="the build for Linux; auto takes cuda only where there is an NVIDIA GPU",
    )
    parser.add_argument("--cpu-index", metavar="URL", default=CPU_INDEX, help="where the CPU build is")
    options = parser.parse_args()
    if options.read:
        # Python compiles the few modules that are used, which is quicker than pip compiling all.
        pip("--no-compile", "--no-warn-conflicts", "--requirement", "requirements-read.txt")
        # Both depend on torch. Of circuitsvis, the site takes one script, for the first release's outputs.
        pip("--no-deps", "--constraint", "requirements.txt", "circuitsvis", "--editable", ".")
    else:
        if wants_cpu_build(options.torch):
            install_cpu_build(pinned_torch(), options.cpu_index)
        # One call, so that no dependency can bring in another torch than the pinned one.
        pip("--requirement", "requirements.txt", "--editable", ".")


def wants_cpu_build(choice: str) -> bool:
    """Only on Linux does PyPI's torch bring CUDA, which is several gigabytes."""
    return sys.platform == "linux" and (choice == "cpu" or (choice == "auto" and not has_nvidia_gpu()))


def has_nvidia_gpu() -> bool:
    if not shutil.which("nvidia-smi"):
        return False
    return subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True).stdout.startswith(b"GPU ")


def pinned_torch() -> str:
    words = (PROJECT / "requirements.txt").read_text("utf-8").split()
    return next(word.removeprefix("torch==") for word in words if word.startswith("torch=="))


def install_cpu_build(version: str, index: str) -> None:
    """Any build of that version that is there already stays, since someone chose it."""
    if any(each.version.partition("+")[0] == version for each in metadata.distributions(name="torch")):
        return
    print(f"Installing the CPU build of torch {version}", flush=True)
    # No CUDA build matches +cpu. Dependencies wait for PyPI: older pips reject the copies on PyTorch's index.
    build = ["--no-deps", f"torch=={version}+cpu"]
    try:
        pip(*build, "--no-index", silent=True)  # a folder of wheels in pip's settings may have it
    except subprocess.CalledProcessError:
        try:
            pip(*build, "--index-url", index, "--retries", "2")
        except subprocess.CalledProcessError:
            sys.exit(
                f"The CPU build of torch {version} was not installed; pip says why above.\n"
                "Try again, or name a mirror of PyTorch's CPU index: CPU_INDEX=URL for make, "
                "--cpu-index URL for install.py.\n"
                "PyPI's build also runs without a GPU, but is several GB: TORCH=cuda, or --torch cuda."
            )


def pip(*arguments: str, silent: bool = False) -> None:
    command = [sys.executable, "-m", "pip", "install", *arguments]
    subprocess.run(command, cwd=PROJECT, check=True, capture_output=silent)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:  # pip has said why
        sys.exit(error.returncode)
    except KeyboardInterrupt:
        sys.exit(130)
