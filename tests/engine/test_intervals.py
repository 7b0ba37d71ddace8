"""Intervals where prompts come in groups."""

import numpy as np
import pandas as pd
import pytest
import tiny
from scipy import stats

import circuitbook as cb
from circuitbook.evaluation import intervals

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|noise):circuitbook.InputWarning")
RUNS = 150


def report_of(metric, groups=(), agrees=True, full=1.0):
    frame = pd.DataFrame({"metric": metric, "full": full, "empty": 0.0, "kl": 0.1, "agrees": agrees})
    return cb.Report(frame, 1.0, "logit_diff", True, None, tuple(map(str, groups)))


def test_without_groups_the_intervals_are_those_over_prompts():
    values, rng = np.random.default_rng(1).normal(size=17), np.random.default_rng(0)
    expected = np.quantile([values[rng.integers(17, size=17)].mean() for _ in range(2000)], [0.025, 0.975])
    wilson = stats.binomtest(int((values > 0).sum()), 17).proportion_ci(0.9, "wilson")
    for groups in [(), range(17)]:
        report = report_of(values, groups, values > 0)
        assert report.interval("metric") == pytest.approx(expected, abs=1e-12)
        assert report.interval("hard", 0.9) == pytest.approx(wilson, abs=1e-12)


def test_equal_groups_give_students_interval_of_their_means():
    means = np.array([0.2, 0.9, 0.5, 0.7])
    report = report_of(means.repeat(10), np.arange(4).repeat(10))
    assert report.interval("normalized") == pytest.approx(stats.ttest_1samp(means, 0).confidence_interval())


def test_groups_that_agree_do_not_narrow_an_interval():
    values, groups = np.tile([0.0, 1.0, 2.0, 5.0], 3), np.arange(3).repeat(4)
    assert report_of(values, groups).interval("metric") == report_of(values).interval("metric")
    assert report_of(values, groups).interval("hard") == pytest.approx(
        stats.binomtest(3, 3).proportion_ci(method="wilson")
    )


def test_one_group_says_nothing_about_others():
    report = report_of(np.arange(9.0), [0] * 9)
    assert report.interval("normalized") == (-np.inf, np.inf)
    assert report.interval("kl") == (0, np.inf)
    assert report.interval("hard") == (0, 1)


@pytest.mark.parametrize("sizes", [[12], [8, 8], [10] * 3, [20, 5, 3, 1, 1], [4] * 30])
@pytest.mark.parametrize("between", [0.2, 0.95])
def test_intervals_cover_the_truth_however_few_the_groups(sizes, between, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 40)
    rng, groups = np.random.default_rng(0), np.arange(len(sizes)).repeat(sizes)
    truth, found = {"normalized": 0.7, "hard": 0.8}, {"normalized": [], "hard": []}
    for _ in range(RUNS):
        shared, own = rng.normal(size=(2, len(sizes)))[:, groups], rng.normal(size=(2, len(groups)))
        luck, gap = between**0.5 * shared + (1 - between) ** 0.5 * own
        full = 3 + 0.5 * gap
        report = report_of(0.7 * full + 0.5 * luck, groups, luck < stats.norm.ppf(0.8), full)
        for measure, each in found.items():
            each.append(report.interval(measure))
    for measure, each in found.items():
        low, high = np.transpose(each)
        assert np.mean((low <= truth[measure]) & (truth[measure] <= high)) >= 0.9
        assert len(sizes) < 30 or np.mean(high - low) < 0.33  # and they are not merely wide


def test_curves_and_areas_take_the_groups_from_the_task(monkeypatch):
    """Copies of a prompt in one group add nothing, where copies without a group would narrow an interval."""
    monkeypatch.setattr(intervals, "RESAMPLES", 200)
    model, copies = tiny.model("gpt2"), np.arange(5).repeat(6)
    task = cb.load_task(tiny.prompts(5).assign(group=list("abcde")), model)
    scores = cb.attribute(model, task, "eap")
    circuit = scores.top(40)
    values = cb.evaluate(model, task, circuit).per_prompt
    assert cb.evaluate(model, task[copies], circuit).interval("metric") == pytest.approx(
        stats.ttest_1samp(values["metric"], 0).confidence_interval()
    )
    [row] = cb.faithfulness_curve(model, task[copies], [circuit]).itertuples()
    assert row.kl_high == pytest.approx(stats.ttest_1samp(values["kl"], 0).confidence_interval().high)
    grouped, once = cb.areas(model, task[copies], scores), cb.areas(model, task, scores)
    np.testing.assert_allclose(grouped.resampled("cpr"), once.resampled("cpr"))
    loose = cb.areas(model, tiny.task(model, 5)[copies], scores)
    assert np.ptp(grouped.interval("cpr")) > np.ptp(loose.interval("cpr"))


def test_the_pieces_of_an_answer_are_a_group():
    model = tiny.model("gpt2")
    frame = tiny.prompts(4).drop(columns="distractor").assign(answer=" w1 w2 w3")
    task = cb.load_task(frame, model, every_piece=True)
    whole = cb.evaluate(model, task, tiny.every_edge(model, task, False))
    assert whole.interval("hard") == pytest.approx(stats.binomtest(4, 4).proportion_ci(method="wilson"))
