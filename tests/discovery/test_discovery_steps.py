"""The dealing of prompts, the search for a size, and the filling of a folder, each alone."""

from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import circuitbook as cb
from circuitbook import folders
from circuitbook.discovery import resampling, search
from circuitbook.discovery.estimate import duration
from circuitbook.discovery.sets import deal
from circuitbook.discovery.settings import for_command
from engine import tiny


@pytest.fixture(scope="module")
def task():
    return tiny.task(tiny.model("gpt2"), 40)


@pytest.fixture(scope="module")
def scores(task):
    return cb.attribute(tiny.model("gpt2"), task[:4], "peap")


def with_groups(task, groups):
    pairs = tuple(pair._replace(group=group) for pair, group in zip(task.pairs, groups, strict=True))
    return replace(task, pairs=pairs)


@given(
    groups=st.lists(st.sampled_from([None, *"abcdefgh"]), min_size=40, max_size=40), seed=st.integers(0, 9)
)
def test_every_prompt_is_in_one_set_with_its_group(task, groups, seed):
    try:
        rows = deal(with_groups(task, groups), seed)
    except cb.InputError:
        lots = sorted([groups.count(name) for name in set(groups) - {None}] + [1] * groups.count(None))
        assert sum(lots[:-2]) < 6  # hardly anything is left beside the two largest groups
        return
    assert sorted(row for each in rows.values() for row in each) == list(range(40))
    for name in set(groups) - {None}:
        assert sum(any(groups[row] == name for row in each) for each in rows.values()) == 1


def test_sets_have_their_shares_and_follow_the_seed(task):
    assert [len(rows) for rows in deal(task, 0).values()] == [16, 12, 12]
    assert deal(task, 0) == deal(task, 0) != deal(task, 1)


def test_repeats_and_mirror_images_stay_together(task):
    pairs = task.pairs[:10]
    mirrored = tuple(pair._replace(clean=pair.corrupted, corrupted=pair.clean) for pair in pairs)
    other_twins = tuple(pair._replace(corrupted=(row,)) for row, pair in enumerate(pairs))
    for rows in deal(replace(task, pairs=pairs + mirrored + other_twins + pairs), 0).values():
        assert len(rows) == 4 * len({row % 10 for row in rows})


def test_too_few_prompts_or_groups_get_a_plain_message(task):
    with pytest.raises(cb.InputError, match="There are 11 prompts, and discovery needs at least 12"):
        deal(task[:11], 0)
    with pytest.raises(cb.InputError, match=r"lots of 20, 20 rows\. Use more groups"):
        deal(with_groups(task, "ab" * 20), 0)


def runner(hard, prompts, ran):
    """Runs circuits whose hard faithfulness is a known function of the circuit."""

    def row(circuit):
        agrees = np.arange(prompts) < round(hard(circuit) * prompts)
        report = SimpleNamespace(per_prompt=pd.DataFrame({"agrees": agrees}))
        return {
            "size": circuit.size,
            "edges": len(circuit),
            "hard": agrees.mean(),
            "normalized": agrees.mean(),
            "soft": None,
            "report": report,
        }

    def run(circuits):
        ran.extend(circuits)
        return pd.DataFrame(map(row, circuits))

    return run


def search_on(scores, hard, *, seen=None, target=0.9, size=None, refine=None):
    """`hard` holds on the 30 choosing prompts, and `seen` on the 40 scoring ones."""
    ran, confirmed = [], []
    goal = search.Goal("hard", None if size else target, size)
    runs = runner(hard, 30, ran), runner(seen or hard, 40, confirmed)
    circuit, curve = search.search(scores, goal, search.ladder(scores.graph, None), *runs, refine)
    assert len(set(ran)) == len(ran) == len(curve) <= 18
    assert confirmed == [each for each in ran if not size and round(30 * hard(each)) >= 30 * target]
    assert curve[curve["chosen"]]["size"].tolist() == [circuit.size]
    return circuit, curve


@pytest.mark.parametrize("needed", [60, 130])
def test_a_steep_curve_gets_headroom(scores, needed):
    circuit, _ = search_on(scores, lambda each: float(each.size >= needed))
    smallest = next(size for budget in count(needed) if (size := scores.within(budget).size) >= needed)
    assert 2.4 * smallest <= circuit.size <= 2.5 * 1.26 * smallest


def test_a_size_that_only_just_reaches_the_target_is_passed_over(scores):
    circuit, curve = search_on(scores, lambda each: 1.0 if each.size >= 333 else 0.9 * (each.size >= 40))
    assert 333 <= circuit.size <= 1.26 * 333
    assert curve.query("40 <= size < 333")["with_margin"].tolist()[0] == pytest.approx(
        0.9 - 1.28 * 0.3 / 70**0.5
    )


def test_luck_on_the_choosing_prompts_is_caught_by_the_scoring_ones(scores):
    def seen(circuit):
        return 1.0 if circuit.size >= 333 else 0.8

    assert search_on(scores, lambda each: float(each.size >= 40), seen=seen)[0].size >= 333


def test_headroom_is_not_taken_into_a_dip(scores):
    circuit, _ = search_on(scores, lambda each: float(42 <= each.size <= 60 or each.size >= 400))
    assert 42 <= circuit.size <= 50


def test_the_margin_of_a_normalized_value_is_its_standard_error():
    metric = np.array([0.7, 0.9, 1.1, 1.3] * 4)
    prompts = pd.DataFrame({"metric": 2 * metric - 1, "full": 1.0, "empty": -1.0})
    expected = 1 - 1.28 * metric.std(ddof=1) / 4
    assert search.with_margin(prompts, "normalized", 0.9) == pytest.approx(expected)
    assert search.with_margin(prompts.head(4), "normalized", 0.9) == pytest.approx(1 - search.MOST_MARGIN)
    assert search.with_margin(pd.DataFrame({"agrees": [True] * 6}), "hard", 1) == 1


def test_if_none_passes_the_nearest_is_taken_and_never_the_whole_model(scores):
    whole = scores.top(len(scores), prune=False).size
    circuit, curve = search_on(
        scores, lambda each: 1.0 if each.size > whole / 2 + 1 else min(each.size, 90) / 200
    )
    assert circuit == scores.within(100)
    assert curve["hard"].max() < 0.9


def test_a_given_size_is_kept_whatever_the_curve(scores):
    assert search_on(scores, lambda each: 1.0, size=77)[0] == scores.within(77)


@pytest.mark.parametrize(("enough", "low", "high"), [(45, 45, 90), (10**6, 250, 320)])
def test_refinement_wins_only_with_a_smaller_circuit_that_passes(scores, enough, low, high):
    def refine(size):
        return replace(scores.shuffled().within(size), rule={"select": "refine"})

    def hard(circuit):
        return float(circuit.size >= (enough if circuit.rule["select"] == "refine" else 105))

    assert low <= search_on(scores, hard, refine=refine)[0].size <= high


@pytest.mark.parametrize(("most_from", "size"), [(15, 20), (40, 50), (300, 100)])
def test_a_large_circuit_gets_the_smallest_stand_in_that_does_most(scores, monkeypatch, most_from, size):
    monkeypatch.setattr(search, "LARGE", 150 / search.full_size(scores.graph))

    def hard(circuit):
        return (
            1.0 if circuit.size >= 410 else 0.8 if circuit.size >= most_from else min(circuit.size / 150, 0.7)
        )

    circuit, curve = search_on(scores, hard)
    goal = search.Goal("hard", 0.9, None)
    assert search.small_stand_in(scores, goal, circuit, curve) == scores.within(size)
    assert search.small_stand_in(scores, goal, scores.within(140), curve) is None


@pytest.mark.parametrize("positional", [False, True])
def test_the_whole_size_is_that_of_every_edge(task, positional):
    everything = tiny.every_edge(tiny.model("gpt2"), task[:4], positional)
    assert search.full_size(everything.graph) == pytest.approx(everything.size)


@pytest.mark.parametrize("distractors", [(), (3,)])
@pytest.mark.parametrize("method", ["peap-ig", "peap", "eap-ig", "eap", "fingerprint"])
def test_the_other_methods_differ_and_can_run(task, method, distractors):
    task = replace(task, pairs=(task.pairs[0]._replace(distractors=distractors),))
    for metric in ["log_prob", "kl", *["logit_diff", "prob_diff"] * len(distractors)]:
        others = resampling.other_methods(method, metric, task)
        assert len({(method, metric), *others}) == 3
        for other, its_metric in others:
            assert other.startswith("peap") == method.startswith("peap")
            assert its_metric != "kl" or other.endswith("-ig")
            assert distractors or not its_metric.endswith("_diff")


def test_remedies_become_options_in_the_command():
    message = (
        "Use reference='mean', `first_piece` or `drop_unequal=True`. The size is 3; task.dropped has all."
    )
    assert for_command(message) == "Use --reference mean, --first-piece or --drop-unequal. The size is 3."


def test_durations_are_rounded_as_roughly_as_they_are_known():
    assert [*map(duration, [2, 47, 200, 9000])] == ["10 seconds", "50 seconds", "3 minutes", "2.5 hours"]


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def contents(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()
    }


OLD = {"results.json": "old", "figures/gone.png": "old", "report.html": "old"}
NEW = {"results.json": "new", "figures/curve.png": "new", "report.html": "new", "edges.csv": "new"}
USERS = {"notes.txt": "mine", "edges.csv": "mine", "figures/sketch.png": "mine"}


@pytest.fixture
def used(tmp_path):
    out = tmp_path / "out"
    assert folders.deliver(fill(tmp_path / "first", OLD), out) is None
    return fill(out, USERS)


def test_earlier_results_and_files_in_the_way_are_set_aside(tmp_path, used):
    assert folders.deliver(fill(tmp_path / "second", NEW), used) == used / "previous" / "1"
    aside = {f"previous/1/{name}": text for name, text in (OLD | {"edges.csv": "mine"}).items()}
    after = contents(used)
    del after[folders.MANIFEST]
    assert after == USERS | NEW | aside


@pytest.mark.parametrize("moves", range(10))
def test_an_interruption_at_any_move_leaves_the_folder_as_it_was(tmp_path, used, monkeypatch, moves):
    before, move, done = contents(used), folders.move, []

    def interrupted(source, target):
        if (used / "results.json").exists() and len(done) <= moves:
            assert (used / "report.html").read_text() == (used / "results.json").read_text()
        move(source, target)
        done.append(source)
        if len(done) == moves + 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(folders, "move", interrupted)
    with pytest.raises(KeyboardInterrupt):
        folders.deliver(fill(tmp_path / "second", NEW), used)
    assert contents(used) == before
