"""Circuit Fingerprints as its definition reads: one edge and one token at a time, on the oracle's runs."""

from collections import defaultdict
from functools import cache
from itertools import combinations
from math import factorial

import oracle
import pandas as pd
import tiny
import torch


def final_norm(module):
    base = getattr(module.base_model, "decoder", module.base_model)
    return next(getattr(base, name) for name in ("ln_f", "norm", "final_layer_norm") if hasattr(base, name))


def final_residual(module, ids):
    seen = []
    with final_norm(module).register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0, -1])):
        tiny.last_logits(module, [ids])
    return seen[0]


def alone(task, token):
    return (token,) if task.start_token is None else (task.start_token, token)


def unit_target(module, task, pair):
    answer, distractor = (
        torch.stack([final_residual(module, alone(task, token)) for token in tokens]).mean(0)
        for tokens in (pair.answers, pair.distractors)
    )
    return torch.nn.functional.normalize(answer - distractor, dim=0)


def shapley(worth, player):
    return sum(
        factorial(n) * factorial(2 - n) / 6 * (worth(frozenset({*others, player})) - worth(frozenset(others)))
        for n in range(3)
        for others in combinations("qkv".replace(player, ""), n)
    )


def shares(parts):
    total = sum(parts.values())
    return {name: part / total if total else 0 for name, part in parts.items()}


@torch.no_grad()
def naive_scores(family, task, reading):
    """The scores of a task's first prompt."""
    module, pair = tiny.transformer(family), task.pairs[0]
    clean, corrupted, answer, distractor = (
        oracle.activations(module, ids, ("a",) * len(ids))
        for ids in (pair.clean, pair.corrupted, alone(task, *pair.answers), alone(task, *pair.distractors))
    )
    blocks, heads, last = list(oracle.blocks(module)), module.config.num_attention_heads, len(pair.clean) - 1
    blank = torch.zeros(heads, len(clean["a0.h0<q>", 0]), dtype=torch.float64)
    target = unit_target(module, task, pair)
    size = float if reading in ("literal", "connected") else lambda x: abs(float(x))
    nodes = ["input", *(n for i in (0, 1) for n in [*(f"a{i}.h{h}" for h in range(heads)), f"m{i}"])]
    in_sequence, token = not oracle.is_parallel(module), int(task.start_token is not None)
    totals, scores = defaultdict(float), defaultdict(float)
    for node in nodes:
        direct = size((clean[node, last] - corrupted[node, last]) @ target)
        totals[node, last] = scores[f"{node}->logits"] = direct

    def gain(norm):
        return norm.weight + (family == "gemma2")

    def parts(senders, norm, read, wanted, t):
        def along(x):
            centred = x - x.mean() * isinstance(norm, torch.nn.LayerNorm)
            return size((read(centred * gain(norm)) - read(0 * x)) @ wanted)

        positions = range(last + 1) if reading == "pooled" else [t]
        return {s: sum(along(clean[s, p] - corrupted[s, p]) for p in positions) for s in senders}

    def hand_down(port, credit, by_sender, t):
        if reading == "connected" and by_sender == {"input": 0}:
            by_sender = {"input": 1}
        for sender, share in shares(by_sender).items():
            scores[f"{sender}->{port}"] += credit * share
            totals[sender, t] += credit * share

    def through_mlp(layer, senders, t):
        norm, mlp = blocks[layer][4:]
        mlp = mlp[0] if family == "gemma2" else mlp  # without the norm that follows it

        def read(x):
            names = ("c_fc", "dense_h_to_4h", "up_proj", "gate_proj")
            return torch.cat([getattr(mlp, name)(x) for name in names if hasattr(mlp, name)])

        bias = sum(block[2](blank.flatten()) for block in blocks[: layer + in_sequence])
        one, other = (read(norm(bias + sum(run[s, token] for s in senders))) for run in (answer, distractor))
        hand_down(f"m{layer}", totals[f"m{layer}", t], parts(senders, norm, read, one - other, t), t)

    @cache
    def turned(port, is_clean, p):
        return oracle.rotate(module, (clean if is_clean else corrupted)[port, p], p)

    def through_head(layer, head, senders, t):
        (norm, project, out, scale), node = blocks[layer][:4], f"a{layer}.h{head}"
        window, output_norm = oracle.extras(module, layer)

        def vector(channel, coalition, p):
            return (clean if channel in coalition else corrupted)[f"{node}<{channel}>", p]

        def pattern(coalition):
            keys = torch.stack([turned(f"{node}<k>", "k" in coalition, p) for p in range(t + 1)])
            logits = scale * keys @ turned(f"{node}<q>", "q" in coalition, t)
            logits = oracle.capped(module, "attn_logit_softcapping", logits)
            return logits.masked_fill(t - torch.arange(t + 1) >= window, -torch.inf).softmax(0)

        @cache
        def worth(coalition):
            z = blank.clone()
            z[head] = pattern(coalition) @ torch.stack([vector("v", coalition, p) for p in range(t + 1)])
            if output_norm is None:
                return out(z.flatten()) @ target
            run = clean if "v" in coalition else corrupted  # a run's scale goes with its values
            total = sum(run[f"a{layer}.h{h} before norm", t] for h in range(heads))
            return (
                out(z.flatten())
                * gain(output_norm)
                @ target
                / (total.square().mean() + output_norm.eps).sqrt()
            )

        weights = shares({channel: size(shapley(worth, channel)) for channel in "qkv"})
        for channel, linear in zip("qkv", project, strict=True):

            def read(x, linear=linear):
                rows = linear(x).view(-1, blank.shape[1])
                return rows[head * len(rows) // heads]

            port, moves = f"{node}<{channel}>", reading == "traced" and channel != "q"
            wanted = answer[f"raw {port}", token] - distractor[f"raw {port}", token]
            at = {p: parts(senders, norm, read, wanted, p) for p in (range(t + 1) if moves else [t])}
            attended = (pattern("") + pattern("qk")).tolist()
            routes = shares({p: attended[p] * sum(at[p].values()) for p in at}) if moves else {t: 1}
            for p, route in routes.items():
                hand_down(port, totals[node, t] * weights[channel] * route, at[p], p)

    for layer in (1, 0):
        first = nodes.index(f"a{layer}.h0")
        for t in range(last + 1) if reading == "traced" else [last]:
            through_mlp(layer, nodes[: first + heads * in_sequence], t)
            for head in range(heads):
                through_head(layer, head, nodes[:first], t)
    return pd.Series(scores).sort_index()
