"""The chapter's recorded studies are what their parameter files ask for."""

import itertools
from pathlib import Path

import pytest

from circuitbook.aliasing import Setting, load_run, read
from circuitbook.book import parameter_files
from circuitbook.book.sources import Book
from circuitbook.publishing import load_recording

PROJECT = Path(__file__).parents[2]
STUDIES = [
    file.stem
    for file in sorted(PROJECT.glob("book/params/aliasing_*.yml"))
    if "\naliasing/seeds:" in file.read_text("utf-8")
]


@pytest.mark.parametrize("name", STUDIES)
def test_a_study_comes_from_committed_code_and_counts_every_run(name, monkeypatch):
    monkeypatch.chdir(PROJECT)
    recording, asked = load_recording(name), parameter_files.for_book(Book(PROJECT), name)["aliasing/seeds"]
    assert int(recording.commit, 16)
    assert asked.items() <= recording.parameters.items()
    lists = [recording.parameters[each] for each in ("redundancy", "max_distance", "disagreeing", "seeds")]
    runs = recording.table("runs")[["redundancy", "max_distance", "disagreeing", "seed"]]
    assert list(runs.itertuples(index=False, name=None)) == list(itertools.product(*lists))


def test_the_positive_control_works_on_the_budget_and_seeds_of_the_aliased_runs(monkeypatch):
    monkeypatch.chdir(PROJECT)
    aliased, taught = (load_recording(f"aliasing_medium_{name}") for name in ("aliased", "rarity"))
    assert aliased.parameters | {"disagreeing": [0.5]} == taught.parameters
    runs = taught.table("runs")
    assert runs["seed"].nunique() >= 12
    assert runs["seed"].max() < 100  # the size was chosen on seeds from 100 up
    assert (runs[["accuracy", "rarity_answers"]].min(axis=1) >= 0.9).mean() >= 0.8


@pytest.mark.parametrize("seed", [101, 102])
def test_a_stored_model_is_a_whole_run_of_the_size_medium_and_still_reads_as_it_did(seed):
    run = load_run(PROJECT / "book" / "data" / f"aliasing_seed{seed}.safetensors")
    assert (run.setting, run.seed, run.status) == (Setting.of("medium", snapshot_every=0), seed, "escaped")
    assert sum(parameter.numel() for parameter in run.model().parameters()) == 28_736
    now = read(run.model(), run.documents)
    then = run.probes.iloc[-1]
    assert (now.accuracy, now.new_answers) == pytest.approx((then["accuracy"], then["new_answers"]), abs=0.01)
