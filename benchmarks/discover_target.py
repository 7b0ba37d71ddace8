"""Does `discover` keep its word? Run it with its defaults on ten tasks and three seeds, and print a table.

    python benchmarks/discover_target.py now.csv
    git archive 02ccfab lib | tar -x -C FOLDER
    PYTHONPATH=FOLDER/lib python benchmarks/discover_target.py released.csv
    python benchmarks/discover_target.py now.csv --beside released.csv

A run that the file already holds is not made again. The steps after judging are skipped.
"""

import argparse
import warnings
from pathlib import Path
from unittest import mock

import pandas as pd
from discover_tasks import DEVELOPMENT, LARGE, MODEL, REPORTED

import circuitbook as cb
from circuitbook.discovery import job, resampling

TASKS = REPORTED | LARGE | DEVELOPMENT
KEPT = ["measure", "target", "reached", "size", "whole_size", "hard", "normalized", "prompts_to_judge"]
KEPT += ["rank_by", "small_size", "small_hard", "small_normalized"]
TOLERANCE = 0.05


def measure(model: cb.Model, task: str, seed: int) -> dict[str, object]:
    with (
        mock.patch.object(resampling, "other_methods", return_value=[]),
        mock.patch.object(resampling, "mark_stability", return_value=pd.DataFrame({"tier": []})),
        mock.patch.object(job, "_explain", return_value=None, create=True),
        warnings.catch_warnings(action="ignore", category=cb.InputWarning),
    ):
        results = cb.discover(TASKS[task](), model, seed=seed).results
    return {"task": task, "seed": seed} | {name: results.get(name) for name in KEPT}


def read(path: Path) -> pd.DataFrame:
    runs = pd.read_csv(path).set_index(["task", "seed"]).sort_index(level="seed", sort_remaining=False)
    return runs.assign(value=runs["hard"].where(runs["measure"] == "hard", runs["normalized"]))


def summary(runs: pd.DataFrame) -> str:
    near = runs["value"] >= runs["target"] - TOLERANCE - 1e-9
    return (
        f"mean {runs['value'].mean():.3f}; {near.sum()} of {len(runs)} runs within {TOLERANCE} of the target"
    )


def table(now: pd.DataFrame, before: pd.DataFrame) -> str:
    lines = ["| task | held-out value | size | released: value | released: size |", "| --- " * 5 + "|"]
    for task in (name for name in TASKS if name in now.index and name in before.index):
        cells = [
            "; ".join(map(form.format, runs.loc[task, column]))
            for runs in (now, before)
            for column, form in [("value", "{:.2f}"), ("size", "{:,.0f}")]
        ]
        lines.append(f"| {task} | {' | '.join(cells)} |")
    now, before = (runs[runs.index.isin(list(REPORTED), level="task")] for runs in (now, before))
    ratio = (now["size"] / before["size"]).median()
    return "\n".join(
        [
            *lines,
            "",
            f"now: {summary(now)}",
            f"released: {summary(before)}",
            f"median ratio of sizes: {ratio:.2f}",
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path, help="a CSV file with a row a run")
    parser.add_argument("--beside", type=Path, help="compare with this file, and run nothing")
    parser.add_argument("--tasks", nargs="+", default=list(REPORTED), choices=TASKS, metavar="TASK")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    if options.beside:
        print(table(read(options.file), read(options.beside)))
        return
    model = cb.load_model(MODEL)
    for seed in options.seeds:
        for task in options.tasks:
            if not options.file.exists() or (task, seed) not in read(options.file).index:
                row = pd.DataFrame([measure(model, task, seed)])
                row.to_csv(options.file, mode="a", header=not options.file.exists(), index=False)
    print(summary(read(options.file)))


if __name__ == "__main__":
    main()
