"""The strict runner as its definition reads: one prompt, one token and one named edge at a time.

It uses transformers' own modules and none of the library's code, and it skips no node.
"""

import re
from collections import defaultdict
from functools import cache, partial
from types import SimpleNamespace

import torch
from transformers.models.gpt_neox.modeling_gpt_neox import apply_rotary_pos_emb


def blocks(module):
    kind = module.config.model_type
    if kind == "gpt2":
        for block in module.transformer.h:
            project = [lambda x, i=i, fused=block.attn.c_attn: fused(x).chunk(3)[i] for i in range(3)]
            yield block.ln_1, project, block.attn.c_proj, block.attn.scaling, block.ln_2, block.mlp
        return
    if kind == "gpt_neox":
        for block in module.gpt_neox.layers:
            attention = block.attention
            project = [partial(interleaved, attention, channel) for channel in range(3)]
            norms = block.input_layernorm, block.post_attention_layernorm
            yield norms[0], project, attention.dense, attention.scaling, norms[1], block.mlp
        return
    for block in module.model.decoder.layers if kind == "opt" else module.model.layers:
        attention = block.self_attn
        project = [attention.q_proj, attention.k_proj, attention.v_proj]
        if kind == "opt":
            mlp = torch.nn.Sequential(block.fc1, block.activation_fn, block.fc2)
            norms, out = (block.self_attn_layer_norm, block.final_layer_norm), attention.out_proj
        elif kind == "gemma2":
            mlp = torch.nn.Sequential(block.mlp, block.post_feedforward_layernorm)
            norms, out = (block.input_layernorm, block.pre_feedforward_layernorm), attention.o_proj
        else:
            mlp, norms, out = (
                block.mlp,
                (block.input_layernorm, block.post_attention_layernorm),
                attention.o_proj,
            )
        yield norms[0], project, out, attention.scaling, norms[1], mlp


def interleaved(attention, channel, x):
    by_head = attention.query_key_value(x).unflatten(-1, (-1, 3 * attention.head_size))
    return by_head.chunk(3, dim=-1)[channel].flatten(-2)


def is_parallel(module):
    return getattr(module.config, "use_parallel_residual", False)


def head_norm(module, layer, channel, x):
    if module.config.model_type != "qwen3" or channel == "v":
        return x
    return getattr(module.model.layers[layer].self_attn, f"{channel}_norm")(x)


def extras(module, layer):
    """A layer's window, and its norm after attention."""
    if module.config.model_type != "gemma2":
        return float("inf"), None
    block = module.model.layers[layer]
    return block.self_attn.sliding_window or float("inf"), block.post_attention_layernorm


def capped(module, setting, logits):
    cap = getattr(module.config, setting, None)
    return cap * torch.tanh(logits / cap) if cap else logits


@cache
def angles(module, position):
    return module.base_model.rotary_emb(module.get_input_embeddings().weight, torch.tensor([[position]]))


def rotate(module, x, position):
    if not hasattr(module.base_model, "rotary_emb"):
        return x
    cos, sin = angles(module, position)
    return apply_rotary_pos_emb(x[None, None, None], x[None, None, None], cos, sin)[0].flatten()


def always(name, place):
    return True


@torch.no_grad()
def run(module, ids, spans, is_in=always, reference=None, keeps=always, on_path=always):
    """The last logits, and every activation by (name, position).

    Where `keeps` says no, a source's share A·v is the reference's, as in the paper's runner. Where `on_path`
    says no, a head takes no part in the norm after attention.
    """
    config, seen, senders, bias = module.config, {}, ["input"], 0
    heads = config.num_attention_heads
    sharing = heads // getattr(config, "num_key_value_heads", heads)
    turned = cache(partial(rotate, module))  # each query meets many keys

    def either(key, edge, place):
        never_ablated = spans[key[1]] == "bos"
        return seen[key] if never_ablated or is_in(edge, place) else reference[key]

    def read(receiver, t):
        return bias + sum(either((sender, t), f"{sender}->{receiver}", spans[t]) for sender in senders)

    def normalise(nodes, norm, t):
        live = {node for node in nodes if spans[t] == "bos" or on_path(node, spans[t])}
        seen.update({(f"{node} before norm", t): seen[node, t] for node in nodes})
        total = sum((seen if node in live else reference)[f"{node} before norm", t] for node in nodes)
        factor = (1 + norm.weight) / (total.square().mean() + norm.eps).sqrt()
        for node in nodes:
            seen[node, t] = seen[node, t] * factor if node in live else reference[node, t]

    embedding = module(torch.tensor([ids]), output_hidden_states=True).hidden_states[0][0]
    seen |= {("input", t): row for t, row in enumerate(embedding)}
    for layer, (norm, project, out, scale, mlp_norm, mlp) in enumerate(blocks(module)):
        width = len(project[0](embedding[0]))
        out_bias = out(embedding.new_zeros(width))
        window, output_norm = extras(module, layer)
        nodes = [f"a{layer}.h{head}" for head in range(heads)]
        for head, node in enumerate(nodes):
            for t in range(len(ids)):
                for channel, linear, index in zip(
                    "qkv", project, (head, *[head // sharing] * 2), strict=True
                ):
                    port = f"{node}<{channel}>"
                    seen[f"raw {port}", t] = linear(norm(read(port, t))).view(-1, width // heads)[index]
                    seen[port, t] = head_norm(module, layer, channel, seen[f"raw {port}", t])
                logits, values, sources = [], [], [j for j in range(t + 1) if t - j < window]
                for j in sources:
                    place = f"{spans[j]}=>{spans[t]}"
                    q, k, v = (
                        either((f"{node}<{c}>", at), f"{node}<{c}>", place)
                        for c, at in zip("qkv", (t, j, j), strict=True)
                    )
                    logits.append(scale * turned(q, t) @ turned(k, j))
                    values.append(v)
                z = embedding.new_zeros(heads, width // heads)
                pattern = capped(module, "attn_logit_softcapping", torch.stack(logits)).softmax(0)
                for j, weight, value in zip(sources, pattern, values, strict=True):
                    share = (f"{node} from {j}", t)
                    seen[share] = weight * value
                    z[head] += (seen if keeps(node, f"{spans[j]}=>{spans[t]}") else reference)[share]
                seen[node, t] = out(z.flatten()) - out_bias
        if output_norm is not None:
            for t in range(len(ids)):
                normalise(nodes, output_norm, t)
        if not is_parallel(module):
            senders, bias = senders + nodes, bias + out_bias
        seen |= {(f"m{layer}", t): mlp(mlp_norm(read(f"m{layer}", t))) for t in range(len(ids))}
        if is_parallel(module):
            senders, bias = senders + nodes, bias + out_bias
        senders.append(f"m{layer}")
    base = getattr(module.base_model, "decoder", module.base_model)
    final_norm = next(
        getattr(base, name) for name in ("ln_f", "norm", "final_layer_norm") if hasattr(base, name)
    )
    logits = module.lm_head(final_norm(read("logits", len(ids) - 1)))
    return SimpleNamespace(logits=capped(module, "final_logit_softcapping", logits), seen=seen)


@cache
def token_spans(task):
    """Each prompt's span names, a token at a time. The tiny tokenizer has a token a word."""
    start = ["bos"] * (task.start_token is not None)
    rows = task.to_frame().to_dict("records")
    return [start + [name for name in task.spans for _ in row[f"span:{name}"].split()] for row in rows]


@cache
def activations(module, ids, spans):
    return run(module, ids, spans).seen


@cache
def references(module, task):
    spans = token_spans(task)
    runs = [
        activations(module, pair.corrupted or pair.clean, tuple(s))
        for pair, s in zip(task.pairs, spans, strict=True)
    ]
    if task.reference == "corrupted":
        return runs
    pooled = defaultdict(list)
    for seen, names in zip(runs, spans, strict=True):
        for (name, t), value in seen.items():
            pooled[name, names[t]].append(value * (task.reference == "mean" or names[t] == "bos"))
    means = {key: torch.stack(values).mean(0) for key, values in pooled.items()}
    return [
        {(name, t): means[name, names[t]] for name, t in seen}
        for seen, names in zip(runs, spans, strict=True)
    ]


def nodes_on_paths(edges, positional):
    """The (node, span) between an embedding and the logits. Without positions, the span is empty."""
    links = []
    for edge in edges:
        name, _, place = (edge if positional else re.sub("<.>", "", edge)).partition("@")
        if "=>" in place:
            source, target = place.split("=>")
            links.append(((name, target if "<q>" in name else source), (name[:-3], target)))
        else:
            links.append(tuple((node, place) for node in name.split("->")))

    def reached(start, links):
        found = {tail for tail, _ in links if tail[0] == start}
        while more := {head for tail, head in links if tail in found} - found:
            found |= more
        return found

    return reached("input", links) & reached("logits", [link[::-1] for link in links])


def circuit_logits(module, task, edges, positional):
    edges, connected = set(edges), nodes_on_paths(edges, positional)

    def on_path(node, span):
        return (node, span * positional) in connected

    def is_in(name, place):
        return f"{name}@{place}" in edges if positional else "=>" in place or name in edges

    prompts = zip(task.pairs, token_spans(task), references(module, task), strict=True)
    return torch.stack(
        [run(module, p.clean, spans, is_in, star, on_path=on_path).logits for p, spans, star in prompts]
    )


def paper_logits(module, task, edges, positional):
    """As PEAP's authors run a circuit, from corrupted prompts."""
    bundles = {re.sub("<.>", "", edge) for edge in edges}
    entered = {name.partition("->")[2] for name in bundles} | {"logits", f"logits@{task.spans[-1]}"}
    outputs = {re.sub("@.*=>", "@", name) for name in bundles if "=>" in name}

    def is_in(name, place):
        name = re.sub("<.>", "", name) + f"@{place}" * positional
        return "=>" in place or name in bundles or name.partition("->")[2] not in entered

    def keeps(head, place):
        source, target = place.split("=>")
        return source == "bos" or f"{head}@{place}" in bundles or f"{head}@{target}" not in outputs

    prompts = zip(task.pairs, token_spans(task), references(module, task), strict=True)
    return torch.stack([run(module, p.clean, spans, is_in, star, keeps).logits for p, spans, star in prompts])
