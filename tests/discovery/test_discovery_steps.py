"""The dealing of prompts, the search for a size, and the filling of a folder, each alone."""

from dataclasses import replace
from itertools import count

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import circuitbook as cb
from circuitbook import folders
from circuitbook.discovery import search, stability
from circuitbook.discovery.estimate import duration
from circuitbook.discovery.sets import deal
from circuitbook.discovery.wording import for_command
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


def search_on(scores, hard, *, target=0.9, size=None, refine=None):
    """Search where faithfulness is a known function of the circuit."""
    ran = []

    def run(circuits):
        ran.extend(circuits)
        return pd.DataFrame([{"size": each.size, "hard": hard(each), "soft": None} for each in circuits])

    goal = search.Goal("hard", None if size else target, size)
    circuit, curve = search.search(scores, goal, search.ladder(scores.graph, None), run, refine)
    assert len(set(ran)) == len(ran) == len(curve) <= 18
    assert curve[curve["chosen"]]["size"].tolist() == [circuit.size]
    return circuit, curve


@pytest.mark.parametrize("needed", [60, 130, 333])
def test_the_search_comes_close_to_the_smallest_size_that_passes(scores, needed):
    circuit, _ = search_on(scores, lambda each: float(each.size >= needed))
    smallest = next(size for budget in count(needed) if (size := scores.within(budget).size) >= needed)
    assert smallest <= circuit.size <= 1.08 * smallest


def test_an_early_peak_is_not_lost_to_a_later_dip(scores):
    circuit, _ = search_on(scores, lambda each: float(42 <= each.size <= 60 or each.size >= 400))
    assert 42 <= circuit.size <= 50


def test_if_none_passes_the_nearest_is_taken_and_never_the_whole_model(scores):
    whole = scores.top(len(scores), prune=False).size
    circuit, curve = search_on(
        scores, lambda each: 1.0 if each.size > whole / 2 + 1 else min(each.size, 90) / 200
    )
    assert circuit == scores.within(100)
    assert curve["hard"].max() < 0.9


def test_a_given_size_is_kept_whatever_the_curve(scores):
    assert search_on(scores, lambda each: 1.0, size=77)[0] == scores.within(77)


@pytest.mark.parametrize(("enough", "low", "high"), [(45, 45, 90), (10**6, 400, 432)])
def test_refinement_wins_only_with_a_smaller_circuit_that_passes(scores, enough, low, high):
    def refine(size):
        return replace(scores.shuffled().within(size), rule={"select": "refine"})

    def hard(circuit):
        return float(circuit.size >= (enough if circuit.rule["select"] == "refine" else 400))

    assert low <= search_on(scores, hard, refine=refine)[0].size <= high


@pytest.mark.parametrize("positional", [False, True])
def test_the_whole_size_is_that_of_every_edge(task, positional):
    everything = tiny.every_edge(tiny.model("gpt2"), task[:4], positional)
    assert search.whole_size(everything.graph) == pytest.approx(everything.size)


@pytest.mark.parametrize("distractors", [(), (3,)])
@pytest.mark.parametrize("method", ["peap-ig", "peap", "eap-ig", "eap", "fingerprint"])
def test_the_other_methods_differ_and_can_run(task, method, distractors):
    task = replace(task, pairs=(task.pairs[0]._replace(distractors=distractors),))
    for metric in ["log_prob", "kl", *["logit_diff", "prob_diff"] * len(distractors)]:
        others = stability.other_methods(method, metric, task)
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
