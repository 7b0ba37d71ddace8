import numpy as np
import pandas as pd
import pytest
import tiny
import torch
from scipy import stats

import circuitbook as cb

pytestmark = pytest.mark.filterwarnings("ignore:.*(chance|noise):circuitbook.InputWarning")


@pytest.fixture(scope="module")
def setting():
    model = tiny.model("llama")
    task = tiny.task(model, n=60)
    return model, task, cb.attribute(model, task, "peap-ig").top(250)


@pytest.mark.parametrize("metric", ["logit_diff", "log_prob", "prob_diff", "kl"])
def test_metrics_on_sets_of_tokens_follow_their_formulas(metric):
    model = tiny.model("opt")
    frame = tiny.prompts(4).assign(answer=[[" w1", " w2"]] * 4, distractor=[[" w3", " w4", " w5"]] * 4)
    task = cb.load_task(frame, model)
    report = cb.evaluate(model, task, tiny.random_circuit(model, task, True, 0.6), metric=metric)
    logits, (answers, distractors) = report.logits, ([3, 4], [5, 6, 7])
    p = logits.softmax(-1)
    full = tiny.last_logits(tiny.transformer("opt"), [pair.clean for pair in task.pairs]).softmax(-1)
    expected = {
        "logit_diff": logits[:, answers].mean(1) - logits[:, distractors].mean(1),
        "log_prob": p[:, answers].sum(1).log(),
        "prob_diff": p[:, answers].sum(1) - p[:, distractors].sum(1),
        "kl": -stats.entropy(full, p, axis=1),
    }
    np.testing.assert_allclose(report.per_prompt["metric"], expected[metric], atol=1e-5)
    np.testing.assert_allclose(report.per_prompt["kl"], -expected["kl"], atol=1e-5)
    assert report.hard == (logits.argmax(-1) == full.argmax(-1)).double().mean()
    assert (report.soft is None) == (metric in ("log_prob", "kl"))


def test_a_readers_own_metric_scores_and_judges_like_the_built_in_one(setting):
    model, task, circuit = setting

    def margin(logits, batch):
        return (logits * batch.answers).sum(-1) - (logits * batch.distractors).sum(-1)

    assert cb.evaluate(model, task, circuit, metric=margin).metric == pytest.approx(
        cb.evaluate(*setting).metric
    )
    scores = cb.attribute(model, task, "peap-ig", metric=margin)
    assert (scores.top(250), scores.origin.metric) == (circuit, "margin")


def test_faithfulness_is_a_ratio_of_means(setting):
    report = cb.evaluate(*setting)
    metric, full, empty = report.per_prompt[["metric", "full", "empty"]].mean()
    assert report.normalized == pytest.approx((metric - empty) / (full - empty))
    assert report.soft == pytest.approx(metric / full)


def test_intervals_agree_with_their_closed_forms(setting):
    report = cb.evaluate(*setting)
    n, p, z = 60, report.hard, stats.norm.ppf(0.975)
    centre, reach = p + z**2 / (2 * n), z * np.sqrt(p * (1 - p) / n + z**2 / (4 * n**2))
    assert report.interval("hard") == pytest.approx(
        np.array([centre - reach, centre + reach]) / (1 + z**2 / n)
    )
    low, high = report.interval("metric")
    assert low < report.metric < high
    assert (high - low) / 2 == pytest.approx(z * report.per_prompt["metric"].sem(), rel=0.1)
    assert low < report.interval("metric", level=0.5)[0]


def test_the_bootstrap_keeps_each_prompts_values_together(setting):
    model, task, _ = setting
    report = cb.evaluate(model, task, tiny.every_edge(model, task, False))
    assert report.interval("normalized") == pytest.approx((1, 1))


def test_a_curve_gives_what_evaluate_gives_for_each_circuit(setting):
    model, task, circuit = setting
    circuits = {
        "found": circuit,
        "knocked out": circuit.complement(),
        "plain": tiny.random_circuit(model, task, False, 0.5),
    }
    curve = cb.faithfulness_curve(model, task, circuits)
    for name, each in circuits.items():
        report, row = cb.evaluate(model, task, each), curve.loc[name]
        ours = row[["edges", "size", "normalized", "hard", "kl", "hard_low", "hard_high"]].tolist()
        assert ours == pytest.approx(
            [len(each), each.size, report.normalized, report.hard, report.kl, *report.interval("hard")]
        )


def test_a_circuit_for_another_model_or_other_spans_is_refused(setting):
    model, _, circuit = setting
    other = tiny.model("opt")
    with pytest.raises(cb.InputError, match=r"another model.*llama.*opt"):
        cb.evaluate(other, tiny.task(other), circuit)
    with pytest.raises(cb.InputError, match=r"spans .*'end'.*'last'"):
        cb.evaluate(model, tiny.task(model, spans=False), circuit)


def test_other_weights_of_the_same_shape_get_a_warning(setting, tmp_path):
    _, task, circuit = setting
    tiny.transformer("llama", 0.3).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    with pytest.warns(cb.InputWarning, match="was found in"):
        cb.evaluate(cb.load_model(tmp_path), task, circuit)


def test_a_task_for_another_tokenizer_is_refused(setting, gpt2):
    with pytest.raises(cb.InputError, match="tokenised for another model"):
        cb.attribute(gpt2, setting[1])


@pytest.mark.parametrize("twin_distance", [0.0, 1e-15])
def test_a_reference_that_changes_nothing_but_rounding_gives_no_faithfulness(twin_distance):
    model = tiny.model("gpt2", twin_distance)
    task = tiny.task(model)
    with pytest.raises(cb.InputError, match="unchanged"):
        cb.evaluate(model, task, cb.attribute(model, task, "random").top(50))


@pytest.mark.filterwarnings("ignore:.*divides by noise")
def test_a_tiny_real_change_can_be_judged():
    model = tiny.model("gpt2", 1e-9)
    task = tiny.task(model)
    scores = cb.attribute(model, task, "random")
    assert cb.evaluate(model, task, scores.top(len(scores))).normalized == pytest.approx(1, abs=1e-3)


def test_a_gap_within_the_noise_gets_a_warning(setting):
    with pytest.warns(cb.InputWarning, match="divides by noise"):
        cb.evaluate(*setting)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_half_precision_gives_about_the_same_results(family, dtype):
    exact, half = (
        tiny.model(family),
        cb.load_model(tiny.transformer(family), dtype=dtype, tokenizer=tiny.tokenizer()),
    )
    task = tiny.task(exact, reference="mean")
    scores, rounded = (cb.attribute(model, task, "peap") for model in (exact, half))
    assert torch.cosine_similarity(scores.values, rounded.values, dim=0) > 0.99
    metrics = [cb.evaluate(model, task, scores.top(300)).metric for model in (exact, half)]
    assert metrics[0] == pytest.approx(metrics[1], abs=0.05)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
@pytest.mark.parametrize("reference", ["corrupted", "mean", "zero"])
def test_cuda_gives_what_the_cpu_gives(reference):
    cpu, cuda = (
        tiny.model("llama"),
        cb.load_model(tiny.transformer("llama"), device="cuda", tokenizer=tiny.tokenizer()),
    )
    task = tiny.task(cuda, reference=reference)
    scores, theirs = (cb.attribute(model, task, "peap-ig") for model in (cpu, cuda))
    torch.testing.assert_close(theirs.values, scores.values, atol=1e-5, rtol=0)
    logits = [cb.evaluate(model, task, scores.top(300)).logits for model in (cpu, cuda)]
    torch.testing.assert_close(*logits, atol=1e-5, rtol=0)
    tables = [cb.explain(model, task, scores.top(300), nodes=8).to_frame() for model in (cpu, cuda)]
    assert tables[0]["effect"].abs().min() > 0
    pd.testing.assert_frame_equal(*tables, atol=1e-4)


def test_a_circuit_judged_with_another_kind_of_reference_gets_a_warning(setting):
    model, _, circuit = setting
    with pytest.warns(cb.InputWarning, match="judged with a mean"):
        cb.evaluate(model, tiny.task(model, reference="mean"), circuit)
