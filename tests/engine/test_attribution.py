import copy
from dataclasses import replace

import numpy as np
import oracle
import pytest
import tiny
import torch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.attribution import peap
from circuitbook.attribution.factors import sender_changes
from circuitbook.batching.reference import run_batches

families = pytest.mark.parametrize("family", tiny.DISTINCT)
methods = pytest.mark.parametrize("method", ["eap", "eap-ig", "peap", "peap-ig"])


def by_edge(scores):
    return scores.to_frame().set_index("edge")["score"].sort_index()


def edges_of_each_kind(scores):
    frame = scores.to_frame()
    kinds = [frame["channel"], frame["receiver"] == "logits", frame["edge"].str.contains("=>")]
    return frame.groupby([*kinds, frame["source_span"] == "bos"]).head(3)["edge"].tolist()


@families
@methods
def test_scores_approach_exact_patching_as_the_corruption_shrinks(family, method):
    errors = []
    for distance in (1e-3, 1e-5):
        model = tiny.model(family, distance)
        task = tiny.task(model)
        scores = cb.attribute(model, task, method)
        exact = cb.patch(model, task, edges_of_each_kind(scores))
        errors.append(max(abs(scores[row.edge] / row.score - 1) for row in exact.itertuples()))
    assert errors[1] < errors[0] / 30
    assert errors[1] < 2e-3


@families
@pytest.mark.parametrize("edge", ["a0.h1->a1.h3<k>", "m0->m1@end", "a1.h2<q>@bos=>end", "a0.h1<k>@a=>c"])
def test_patching_is_the_model_without_that_edge(family, edge):
    model = tiny.model(family)
    task = tiny.task(model, n=2)
    if task.start_token is None:
        edge = edge.replace("bos", "a")
    every = set(tiny.every_edge(model, task, "@" in edge).edges)
    full, without = (
        oracle.circuit_logits(tiny.transformer(family), task, edges, "@" in edge)
        for edges in (every, every - {edge})
    )
    drops = [
        row[pair.answers] - row[pair.distractors]
        for row, pair in zip(full - without, task.pairs, strict=True)
    ]
    assert abs(np.mean(drops)) > 1e-4
    assert cb.patch(model, task, [edge])["score"].item() == pytest.approx(np.mean(drops), abs=1e-5)


@families
@methods
@pytest.mark.parametrize("reference", ["corrupted", "mean", "zero"])
def test_batch_size_and_padding_change_no_score(family, method, reference):
    model = tiny.model(family)
    task = tiny.task(model, reference=reference)
    alone, together = (by_edge(cb.attribute(model, task, method, batch_size=size)) for size in (1, 4))
    assert alone.abs().max() > 1e-3
    np.testing.assert_allclose(together, alone, atol=1e-10)


@families
@pytest.mark.parametrize("reference", ["corrupted", "mean", "zero"])
def test_the_senders_changes_add_up_to_that_of_the_stream(family, reference):
    model = tiny.model(family)
    runs = next(run_batches(model, tiny.task(model, reference=reference), None, None))
    clean, starred = runs.padded()
    total, real = sender_changes(model.weights, clean, starred).sum(0), runs.batch.spans > 0
    assert_close(total[real], (clean.final - starred.final)[real])


@families
def test_integrated_scores_of_the_embedding_add_up_to_the_whole_effect(family):
    model = tiny.model(family, 0.3)
    task = tiny.task(model)
    scores = cb.attribute(model, task, "peap-ig", steps=100)
    report = cb.evaluate(model, task, scores.top(0))
    total = scores.to_frame().query("sender == 'input'")["score"].sum()
    assert total == pytest.approx(report.full - report.empty, rel=0.03)


@pytest.mark.parametrize("suffix", ["", "-ig"])
def test_eap_is_peap_summed_over_spans(suffix):
    model = tiny.model("qwen2")
    task = tiny.task(model)
    positional = by_edge(cb.attribute(model, task, "peap" + suffix)).filter(like="->")
    summed = positional.groupby(lambda name: name.partition("@")[0]).sum()
    np.testing.assert_allclose(summed, by_edge(cb.attribute(model, task, "eap" + suffix)), atol=1e-10)


def test_the_error_of_a_score_is_that_of_a_mean_over_prompts():
    model = tiny.model("gpt2")
    task = tiny.task(model)
    frame = cb.attribute(model, task, "eap").to_frame().set_index("edge")
    each = np.array([cb.attribute(model, task[row], "eap")["input->m0"] for row in range(len(task))])
    assert frame.loc["input->m0", "score"] == pytest.approx(each.mean())
    assert frame.loc["input->m0", "stderr"] == pytest.approx(each.std(ddof=1) / len(each) ** 0.5)


def test_shards_of_unequal_size_still_give_the_mean():
    model = tiny.model("gpt2")
    task = tiny.task(model, n=19)
    whole, first, rest = (by_edge(cb.attribute(model, part, "eap")) for part in (task, task[:3], task[3:]))
    np.testing.assert_allclose(whole, (3 * first + 16 * rest) / 19, atol=1e-10)


@pytest.mark.parametrize("sharpness", [1, 30, 3000])
@pytest.mark.parametrize(("cap", "window"), [(None, None), (5.0, 3)])
def test_crossing_scores_redo_the_softmax_exactly_even_in_a_saturated_head(sharpness, cap, window):
    attention = replace(tiny.model("gpt2").weights.layers[0].attention, cap=cap, window=window)
    generator = torch.Generator().manual_seed(0)
    qkv, change = torch.randn(2, 3, 1, 1, 5, 4, generator=generator)
    qkv[0] *= sharpness
    change[0] *= sharpness
    at_z = torch.randn(1, 1, 5, 4, generator=generator)
    by_query = peap.across_positions(attention, qkv, change, at_z)[0][0, 0]

    (q, k, v), expected = qkv.double()[:, 0, 0], torch.zeros(5, 5)
    logits, starred = (attention.softmax_input(attention.logits(x, k)) for x in (q, q - change[0, 0, 0]))
    for t, j in torch.tril_indices(5, 5).T:
        patched = logits[t].clone()
        patched[j] = starred[t, j]
        expected[t, j] = (logits[t].softmax(0) - patched.softmax(0)) @ v @ at_z[0, 0, t].double()
    assert expected.abs().max() > 0.1
    assert_close(by_query, expected, atol=1e-4, rtol=1e-4)


def test_random_scores_follow_their_seed():
    model = tiny.model("gpt2")
    task = tiny.task(model)
    first, again, other = (cb.attribute(model, task, "random", seed=seed).top(30) for seed in (0, 0, 1))
    assert first == again != other


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_scoring_works_where_gradients_are_off_and_leaves_none_on_the_model(context):
    model = tiny.model("opt")
    task = tiny.task(model)
    with context():
        inside = by_edge(cb.attribute(model, task, "peap"))
    np.testing.assert_allclose(inside, by_edge(cb.attribute(model, task, "peap")))
    assert all(parameter.grad is None for parameter in model.bridge.original_model.parameters())


def test_an_interrupted_run_leaves_the_model_as_it_was():
    model = tiny.model("gpt2")
    task = tiny.task(model)
    tokens = torch.tensor([task.pairs[0].clean])
    before = model.bridge(tokens)

    def interrupt(logits, batch):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        cb.attribute(model, task, "peap-ig", metric=interrupt)
    assert torch.is_grad_enabled()
    assert torch.equal(model.bridge(tokens), before)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"method": "peap_ig"}, "Did you mean 'peap-ig'"),
        ({"method": "eap", "metric": "kl"}, "method='eap-ig'"),
        ({"method": "peap", "metric": "kl"}, "method='peap-ig'"),
        ({"metric": "logitdiff"}, "Did you mean 'logit_diff'"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"metric": lambda logits: logits[:, 0]}, "two arguments"),
        ({"steps": 0}, "steps must be"),
        ({"metric": lambda logits, batch: logits.mean()}, "one value a prompt"),
        ({"metric": lambda logits, batch: logits.argmax(-1)}, "no gradient"),
        ({"metric": lambda logits, batch: logits[:, 0] / 0}, "not finite"),
    ],
)
def test_bad_arguments_are_explained(arguments, message):
    model = tiny.model("gpt2")
    with pytest.raises(cb.InputError, match=message):
        cb.attribute(model, tiny.task(model), **arguments)


@pytest.mark.parametrize(
    "edge",
    ["m1->m0", "a0.h0->a0.h1<q>", "a9.h9->logits", "m0->m1@nowhere", "m0->m1@bos", "m0->m1@", "", "m0", 7]
    + [
        f"{port}@{place}"
        for port, place in [
            ("a0.h0<v>", "end=>a"),
            ("a0.h0<k>", "bos=>a"),
            ("logits", "a=>a"),
            ("m0", "a=>a"),
        ]
    ],
)
def test_an_edge_that_does_not_exist_is_refused(edge):
    model = tiny.model("gpt2")
    with pytest.raises(cb.InputError, match="There is no edge"):
        cb.patch(model, tiny.task(model), [edge])


def test_a_span_a_token_on_a_very_long_prompt_is_refused_at_once(monkeypatch):
    model = tiny.model("llama")
    frame = tiny.prompts(1, spans=False).assign(clean="w1 " * 1999 + "w1", corrupted="w2 " * 1999 + "w1")
    task = cb.load_task(frame, model)
    monkeypatch.setattr("circuitbook.circuits.graph.free_bytes", lambda device: 4e9)
    with pytest.raises(cb.InputError, match=r"2000 spans .* fewer spans"):
        cb.attribute(model, task, "peap")


def test_peap_ig_warns_where_large_attention_logits_mislead_it():
    module = copy.deepcopy(tiny.transformer("gpt2"))
    module.transformer.h[1].attn.c_attn.bias.data[16:32] += 1e4  # on every key, so the softmax cancels it
    model = cb.load_model(module, tokenizer=tiny.tokenizer())
    task = tiny.task(model)
    with pytest.warns(cb.InputWarning, match="Use method='peap'"):
        scores = cb.attribute(model, task, "peap-ig")
    strongest = scores.to_frame().iloc[0]
    assert abs(strongest.score) > 10 * abs(cb.patch(model, task, [strongest.edge]).score.item())
