from contextlib import ExitStack

import oracle
import pytest
import tiny
import torch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook import steering

PROMPTS = ["w1 w2 w3 w4 w5", "w6", "w7 w8 w9"]
WORDS = ["w1", "w2", "w3", "w4"]
HEADS = ["a0.h1", "a1.h2", "a1.h3"]
CLOSE = {"rtol": 1e-4, "atol": 1e-5}  # transformers rotates and normalises in float32


def ids(model, text):
    return [model.start_token] * (model.start_token is not None) + model.tokenizer.encode(
        text, add_special_tokens=False
    )


def outputs(module):
    return [block[2] for block in oracle.blocks(module)]


def head_outputs(module, tokens):
    seen = []
    with ExitStack() as hooks:
        for out in outputs(module):
            hooks.enter_context(out.register_forward_pre_hook(lambda _, z: seen.append(z[0][0, -1])))
        tiny.last_logits(module, [tokens])
    return torch.stack(seen).unflatten(-1, (module.config.num_attention_heads, -1))


def shifted_logits(module, tokens, vectors, start):
    """transformers alone, with no cache and no padding."""
    later = (torch.arange(len(tokens)) >= start)[:, None]
    with ExitStack() as hooks:
        for out, vector in zip(outputs(module), vectors, strict=True):
            hooks.enter_context(
                out.register_forward_pre_hook(lambda _, z, v=vector: z[0] + later * v.flatten())
            )
        return tiny.last_logits(module, [tokens])[0]


@pytest.mark.parametrize("rule", ["fact", "style"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_rules_follow_their_equations(family, rule):
    model, module = tiny.model(family), tiny.transformer(family)
    examples = {"a": ["w1 w2 w3", "w4"], "b": "w5 w6", "c": ["w7"]}
    a1, a2, b, c = (
        head_outputs(module, ids(model, text))[1, 2] for text in ("w1 w2 w3", "w4", "w5 w6", "w7")
    )
    a = (a1 + a2) / 2
    source, target = (each - (a + b + c) / 3 for each in (a, b))
    step = (source - target).norm() if rule == "fact" else source.norm()
    vectors = steering.subspace(model, examples).shift("a", "b", heads="a1.h2", strength=3, rule=rule).vectors
    assert_close(vectors[0, 1, 2], 3 * step * (target / target.norm() - source / source.norm()), **CLOSE)
    assert vectors.any(-1).sum() == 1


def test_a_lower_rank_keeps_the_leading_direction():
    model = tiny.model("gpt2")
    whole, line = (steering.subspace(model, WORDS, rank=rank).directions[:, 1, 0] for rank in (None, 1))
    leading = torch.linalg.eigh(whole.T @ whole).eigenvectors[:, -1]
    assert_close(line, torch.outer(whole @ leading, leading))


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_strength_zero_is_exactly_the_plain_model(family):
    model = tiny.model(family)
    still = steering.subspace(model, WORDS).shift("w1", "w2", heads=HEADS, strength=0)
    logits = steering.next_logits(model, PROMPTS, still)
    assert torch.equal(logits, steering.next_logits(model, PROMPTS))
    assert_close(
        logits, tiny.last_logits(tiny.transformer(family), [ids(model, p) for p in PROMPTS]), **CLOSE
    )
    assert steering.generate(model, PROMPTS, still, tokens=4) == steering.generate(model, PROMPTS, tokens=4)


@pytest.mark.parametrize("positions", ["last", "all"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_steering_equals_a_hook_on_transformers_alone(family, positions):
    model, module = tiny.model(family), tiny.transformer(family)
    shift = steering.subspace(model, WORDS).shift(
        "w1", ["w2", "w3", "w4"], heads=HEADS, strength=4, positions=positions
    )
    logits = steering.next_logits(model, PROMPTS, shift, batch_size=2)
    texts = steering.generate(model, PROMPTS, shift, tokens=6, batch_size=2)
    assert texts != steering.generate(model, PROMPTS, tokens=6)
    for prompt, vectors, row, text in zip(PROMPTS, shift.vectors, logits, texts, strict=True):
        tokens, new = ids(model, prompt), []
        start = len(tokens) - (1 if positions == "last" else len(prompt.split()))
        assert_close(row, shifted_logits(module, tokens, vectors, start), **CLOSE)
        while len(new) < 6 and model.tokenizer.eos_token_id not in new:
            new.append(int(shifted_logits(module, tokens + new, vectors, start).argmax()))
        assert text == model.tokenizer.decode(new, skip_special_tokens=True)


@pytest.mark.parametrize("run", [steering.next_logits, steering.generate])
def test_nothing_outlives_an_interruption(run, monkeypatch):
    model = tiny.model("llama")
    tokens = torch.tensor([ids(model, PROMPTS[0])])
    before = steering.next_logits(model, PROMPTS), model.bridge(tokens)
    shift = steering.subspace(model, WORDS).shift("w1", "w2", heads=HEADS)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(type(model.weights), "unembed", interrupt)
        run(model, PROMPTS, shift)
    assert torch.equal(steering.next_logits(model, PROMPTS), before[0])
    assert torch.equal(model.bridge(tokens), before[1])


def test_a_start_token_is_never_doubled():
    model = tiny.model("llama")
    assert torch.equal(steering.next_logits(model, "<s>w1 w2"), steering.next_logits(model, "w1 w2"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, s: steering.subspace(m, ["w1", "w1"]), "at least two"),
        (lambda m, s: steering.subspace(m, {"a": [], "b": "w1"}), "list of texts"),
        (lambda m, s: s.shift("w1", "w9", heads=HEADS), "Unknown prototype 'w9'"),
        (lambda m, s: s.shift("w1", "w2", heads=HEADS, positions="first"), "Choose from: last, all"),
        (lambda m, s: s.shift("w1", "w2", heads=[[1, 1]]), "Name heads as"),
        (lambda m, s: steering.Shift([1.0]), "finite tensor"),
        (lambda m, s: steering.Shift(torch.full((1, 2, 4, 4), torch.nan)), "finite tensor"),
        (lambda m, s: s.shift("w1", "w2", heads=["m0"]), "no head 'm0'"),
        (lambda m, s: s.shift("w1", "w2", heads=HEADS, rule="facts"), "Did you mean 'fact'"),
        (lambda m, s: s.shift("w1", "w2", heads=HEADS, strength=float("nan")), "finite"),
        (lambda m, s: s.shift(["w1", "w2"], ["w1", "w2", "w3"], heads=HEADS), "2 sources and 3 targets"),
        (lambda m, s: steering.generate(m, PROMPTS, s.shift("w1", ["w2", "w3"], heads=HEADS)), "there are 3"),
        (lambda m, s: steering.generate(m, PROMPTS, s), "Expected a shift"),
        (lambda m, s: steering.generate(m, PROMPTS, tokens=10**6), "Shorten"),
        (lambda m, s: steering.next_logits(m, tiny.task(m)), "to_frame"),
        (lambda m, s: steering.next_logits(m, ""), "empty"),
        (
            lambda m, s: steering.next_logits(tiny.model("llama"), "w1", s.shift("w1", "w2", heads=HEADS)),
            "another model",
        ),
    ],
)
def test_bad_input_names_the_remedy(call, message):
    model = tiny.model("gpt2")
    with pytest.raises(cb.InputError, match=message):
        call(model, steering.subspace(model, WORDS))


def test_repeated_prompts_keep_their_own_shifts():
    model, prompts, targets = tiny.model("qwen3"), ["w7 w8 w9", "w6", "w7 w8 w9"], ["w2", "w3", "w4"]
    space = steering.subspace(model, WORDS)

    def texts(prompts, targets):
        return steering.generate(
            model, prompts, space.shift("w1", targets, heads=HEADS, strength=4), tokens=6
        )

    together = texts(prompts, targets)
    assert together == [texts([p], [t])[0] for p, t in zip(prompts, targets, strict=True)]
    assert together[0] != together[2]
