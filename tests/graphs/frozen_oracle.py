"""A frozen run as its definition reads, on transformers' own modules and none of the library's code."""

from functools import cache, partial
from types import SimpleNamespace

import torch
import yaml
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

import circuitbook as cb
from engine import oracle, tiny

LAYERS, WIDTH, FEATURES = 3, 16, 12
SOURCE, TARGET = "w3 w1 w4 w1 w5", "w3 w9 w2 w6 w5"


@cache
@torch.no_grad()
def pair(family):
    """A transformers model and ours. Three layers let a cross-layer write reach a feature."""
    config = tiny.config(family, num_hidden_layers=LAYERS)
    module = AutoModelForCausalLM.from_config(config, attn_implementation="eager").double().eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in module.named_parameters():
        is_gain = parameter.ndim == 1 and name.endswith("weight") and family != "gemma2"
        parameter.copy_(is_gain + 0.3 * torch.randn(parameter.shape, generator=generator))
    return module, cb.load_model(module, tokenizer=tiny.tokenizer())


def ids(model, prompt):
    start = [] if model.start_token is None else [model.start_token]
    return torch.tensor([*start, *map(tiny.VOCABULARY.index, prompt.split())])


def blocks(module):
    """Each block's modules, and the final norm."""
    kind, found = module.config.model_type, []
    base = module.model.decoder if kind == "opt" else module.base_model
    for block in base.h if kind == "gpt2" else base.layers:
        if kind == "gpt2":
            parts = block.ln_1, block.attn.c_attn, block.attn.c_proj, block.ln_2, *block.mlp.children()
        elif kind == "gpt_neox":
            attention = (
                block.input_layernorm,
                partial(oracle.interleaved, block.attention, 2),
                block.attention.dense,
            )
            parts = *attention, block.post_attention_layernorm, *block.mlp.children()
        elif kind == "opt":
            attention = block.self_attn_layer_norm, block.self_attn.v_proj, block.self_attn.out_proj
            parts = *attention, block.final_layer_norm, block.fc1, block.fc2
        else:
            attention = block.input_layernorm, block.self_attn.v_proj, block.self_attn.o_proj
            norm = getattr(block, "pre_feedforward_layernorm", block.post_attention_layernorm)
            parts = *attention, norm, block.mlp.up_proj, block.mlp.down_proj
        named = dict(zip(("norm1", "value", "out", "norm2", "up", "down"), parts, strict=False))
        after = (block.post_attention_layernorm, block.post_feedforward_layernorm) if kind == "gemma2" else ()
        found.append(SimpleNamespace(**named, after=after))
    final = {"gpt2": "ln_f", "opt": "final_layer_norm", "gpt_neox": "final_layer_norm"}.get(kind, "norm")
    return found, getattr(base, final)


def scale(norm, x):
    centred = x - x.mean(-1, keepdim=True) if isinstance(norm, torch.nn.LayerNorm) else x
    eps = getattr(norm, "eps", None) or norm.variance_epsilon
    return centred, (centred.square().mean(-1, keepdim=True) + eps).sqrt()


def read(block, hook, stream):
    if hook == "ln2.hook_normalized":
        return torch.div(*scale(block.norm2, stream))
    return block.norm2(stream) if hook == "mlp.hook_in" else stream


@torch.no_grad()
def watch(module, tokens):
    """transformers' run, and each module's input and output in it."""
    seen = {}

    def note(part, inputs, output):
        seen[part] = inputs[0].reshape(len(tokens), -1), output.reshape(len(tokens), -1)

    found, final = blocks(module)
    parts = [final, *(part for b in found for part in (b.norm1, b.norm2, b.down, *b.after))]
    handles = [part.register_forward_hook(note) for part in parts]
    output = module(tokens[None], output_attentions=True)
    for handle in handles:
        handle.remove()
    return output, seen


def random_transcoders(
    folder, *, cross=False, gate="relu", skip=False, reads="mlp.hook_in", writes="mlp.hook_out"
):
    """Written to `folder` as circuit-tracer would, and returned as plain tensors."""
    generator, layers = torch.Generator().manual_seed(1), []
    folder.mkdir(exist_ok=True)

    def noise(*shape):
        return 0.3 * torch.randn(shape, generator=generator, dtype=torch.float64)

    for i in range(LAYERS):
        decoder = noise(FEATURES, LAYERS - i, WIDTH) if cross else noise(FEATURES, WIDTH)
        layer = {"W_enc": noise(FEATURES, WIDTH), "b_enc": noise(FEATURES), "b_dec": noise(WIDTH)}
        if gate == "jump":
            layer["threshold" if cross else "activation_function.threshold"] = 1 + noise(FEATURES)
        if skip:
            layer["W_skip"] = noise(WIDTH, WIDTH)
        if cross:
            save_file({f"{key}_{i}": each for key, each in layer.items()}, folder / f"W_enc_{i}.safetensors")
            save_file({f"W_dec_{i}": decoder}, folder / f"W_dec_{i}.safetensors")
        else:
            save_file(layer | {"W_dec": decoder}, folder / f"layer_{i}.safetensors")
        layers.append(layer | {"W_dec": decoder.view(FEATURES, -1, WIDTH)})
    config = {
        "model_kind": "cross_layer_transcoder" if cross else "transcoder_set",
        "feature_input_hook": reads,
        "feature_output_hook": writes,
    } | ({"activation": "topk", "k": 3} if gate == "topk" else {})
    (folder / "config.yaml").write_text(yaml.safe_dump(config), encoding="utf-8")
    return SimpleNamespace(layers=layers, gate=gate, reads=reads, writes=writes)


def activate(spec, index, x):
    layer = spec.layers[index]
    pre = x @ layer["W_enc"].T + layer["b_enc"]
    if spec.gate == "topk":
        return pre * (pre >= pre.sort(-1).values[..., [-3]])
    return pre * (pre > layer.get("threshold", layer.get("activation_function.threshold", 0)))


def as_transcoders(module):
    """The neurons in the same form."""
    layers = []
    for block in blocks(module)[0]:
        up, down = (
            part.weight.T if module.config.model_type == "gpt2" else part.weight
            for part in (block.up, block.down)
        )
        biases = (0 if part.bias is None else part.bias for part in (block.up, block.down))
        layers.append(
            {"W_enc": up, "W_dec": down.T[:, None], **dict(zip(("b_enc", "b_dec"), biases, strict=True))}
        )
    return SimpleNamespace(layers=layers, gate=None, reads="mlp.hook_in", writes="mlp.hook_out")


class Frozen:
    """The run in which patterns, scales and all the nodes of a graph keep their values."""

    def __init__(self, module, tokens, nodes, spec=None):
        self.module, self.nodes, self.spec = module, list(nodes.itertuples()), spec or as_transcoders(module)
        self.blocks, self.final = blocks(module)
        self.output, self.seen = watch(module, tokens)
        self.inputs = [read(b, self.spec.reads, self.seen[b.norm2][0]) for b in self.blocks]
        self.activations = [
            activate(spec, i, self.inputs[i]) if spec else self.seen[b.down][0]
            for i, b in enumerate(self.blocks)
        ]

    def norm(self, norm, x):
        bias = norm(torch.zeros_like(x))
        return (norm(x) - bias) * scale(norm, x)[1] / scale(norm, self.seen[norm][0])[1] + bias

    def rebuilt(self, index, x, amounts):
        layer = self.spec.layers[index]
        output = layer["b_dec"] + x @ layer.get("W_skip", x.new_zeros(WIDTH, WIDTH)).T
        for node, amount in zip(self.nodes, amounts, strict=True):
            if node.kind == "feature" and node.layer <= index:
                decoder = self.spec.layers[node.layer]["W_dec"][node.feature]
                if index - node.layer < len(decoder):
                    value = self.activations[node.layer][node.position, node.feature]
                    output[node.position] += amount * value * decoder[index - node.layer]
        return output

    def by_position(self, kind, layer, amounts):
        """Where there is no node, as at the start token, the whole stays in."""
        kept = torch.ones(len(self.inputs[0]), 1, dtype=torch.float64)
        for node, amount in zip(self.nodes, amounts, strict=True):
            if (node.kind, node.layer) == (kind, layer):
                kept[node.position] = amount
        return kept

    @torch.no_grad()
    def __call__(self, amounts):
        """Each node's pre-activation, when each source writes its output times its amount."""
        stream, inputs = self.seen[self.blocks[0].norm1][0] * self.by_position("embedding", -1, amounts), []
        for i, block in enumerate(self.blocks):
            pattern, v = self.output.attentions[i][0].double(), block.value(self.norm(block.norm1, stream))
            v = v[:, -WIDTH:] if self.module.config.model_type == "gpt2" else v
            v = v.unflatten(1, (getattr(self.module.config, "num_key_value_heads", len(pattern)), -1))
            z = [head @ v[:, h * v.shape[1] // len(pattern)] for h, head in enumerate(pattern)]
            written = block.out(torch.cat(z, dim=1))
            before, stream = stream, stream + (self.norm(block.after[0], written) if block.after else written)

            x = before if oracle.is_parallel(self.module) else stream
            if self.spec.reads == "mlp.hook_in":
                x = self.norm(block.norm2, x)
            elif self.spec.reads == "ln2.hook_normalized":
                x = scale(block.norm2, x)[0] / scale(block.norm2, self.seen[block.norm2][0])[1]
            inputs.append(x)
            normed_later = block.after and self.spec.writes == "mlp.hook_out"
            true = self.seen[block.after[1] if block.after and not normed_later else block.down][1]
            error = true - self.rebuilt(i, self.inputs[i], [1] * len(amounts))
            written = self.rebuilt(i, x, amounts) + error * self.by_position("error", i, amounts)
            stream = stream + (self.norm(block.after[1], written) if normed_later else written)
        return self.pre_activations(inputs, self.norm(self.final, stream))

    @torch.no_grad()
    def pre_activations(self, inputs=None, final=None):
        """By default those of transformers' own run. Embeddings and errors have none."""
        pairs = zip(inputs or self.inputs, self.spec.layers, strict=True)
        pre = [x @ layer["W_enc"].T + layer["b_enc"] for x, layer in pairs]
        logits = self.module.lm_head(self.seen[self.final][1] if final is None else final)
        pre.append(logits - logits.mean(-1, keepdim=True))
        reads = ("feature", "logit")
        return torch.tensor(
            [pre[n.layer][n.position, n.feature].item() if n.kind in reads else 0 for n in self.nodes],
            dtype=torch.float64,
        )
