"""Tiny random models of every family, and prompts for them."""

import random
import warnings
from functools import cache

import pandas as pd
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

import circuitbook as cb

WORDS = 16
# Each word w has a twin t, whose embedding is as near to it as a test likes.
VOCABULARY = ["<s>", "<unk>", *(f"w{i}" for i in range(WORDS)), *(f"t{i}" for i in range(WORDS))]
SPANS = ("a", "b", "c", "end")
GROUPED = {"num_key_value_heads": 2, "intermediate_size": 24}
CONFIGS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama": {
        **GROUPED,
        "head_dim": 6,
        "rope_parameters": {"rope_type": "linear", "factor": 2.0, "rope_theta": 50.0},
    },
    "qwen2": GROUPED,
    "opt": {"ffn_dim": 24, "word_embed_proj_dim": 16},
    # The first layer's window is shorter than any prompt, and the caps are as low as the logits.
    "gemma2": {
        **GROUPED,
        "head_dim": 6,
        "query_pre_attn_scalar": 3,
        "sliding_window": 3,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
    },
    # Parallel blocks, as in Pythia. Half of each head is rotated.
    "gpt_neox": {"intermediate_size": 24, "rotary_pct": 0.5, "rotary_emb_base": 50.0},
    "qwen3": {**GROUPED, "head_dim": 6},
}
FAMILIES = list(CONFIGS)
# For slow tests. To the engine, OPT is GPT-2, and Llama and Qwen2 are Qwen3 without its norms on q and k.
DISTINCT = ["gpt2", "gemma2", "gpt_neox", "qwen3"]
VARIANTS = {"sequential_neox": ("gpt_neox", {"use_parallel_residual": False, "attention_bias": False})}


def tokenizer(vocabulary=VOCABULARY):
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(vocabulary)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=words, bos_token="<s>", eos_token="<s>", unk_token="<unk>"
    )


def config(family, **changes):
    family, variant = VARIANTS.get(family, (family, {}))
    common = {
        "vocab_size": len(VOCABULARY),
        "hidden_size": 16,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "tie_word_embeddings": False,
        "bos_token_id": 0,
        "eos_token_id": 0,
        "pad_token_id": None,
    }
    return AutoConfig.for_model(family, **common | CONFIGS.get(family, {}) | variant | changes)


@cache
@torch.no_grad()
def transformer(family, twin_distance=1.0):
    """In float64, with every gain and bias random, since the defaults of 1 and 0 would hide mistakes."""
    module = AutoModelForCausalLM.from_config(config(family), attn_implementation="eager").double().eval()
    generator = torch.Generator().manual_seed(0)
    for name, parameter in module.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
        is_gain = parameter.ndim == 1 and name.endswith("weight") and family != "gemma2"  # adds its own 1
        parameter.copy_(is_gain + 0.3 * noise)
    words, twins = module.get_input_embeddings().weight[2:].split(WORDS)
    twins.copy_(words + twin_distance * twins)
    return module


@cache
def model(family, twin_distance=1.0):
    return cb.load_model(transformer(family, twin_distance), tokenizer=tokenizer())


def prompts(n=6, *, spans=True, seed=0):
    """Pairs of mixed lengths that differ from the first word on. Span b is sometimes empty."""
    rng, rows = random.Random(seed), []
    for _ in range(n):
        counts = rng.randint(1, 2), rng.randint(0, 2), rng.randint(1, 3), 1
        texts = [" ".join(f"w{rng.randrange(WORDS)}" for _ in range(count)) for count in counts]
        clean = " ".join(filter(None, texts))
        answer, distractor = (f" w{i}" for i in rng.sample(range(WORDS), 2))
        row = {
            "clean": clean,
            "corrupted": clean.replace("w", "t"),
            "answer": answer,
            "distractor": distractor,
        }
        rows.append(row | {f"span:{name}": text for name, text in zip(SPANS, texts, strict=True) if spans})
    return pd.DataFrame(rows)


@cache
def task(model, n=6, *, spans=True, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cb.InputWarning)  # a random model is at chance
        return cb.load_task(prompts(n, spans=spans), model, **options)


@torch.no_grad()
def last_logits(module, sequences):
    """transformers' own. Prompts of one length run together, so none is padded."""
    sequences, found = [tuple(ids) for ids in sequences], {}
    for length in set(map(len, sequences)):
        alike = [ids for ids in sequences if len(ids) == length]
        logits = module(torch.tensor(alike, device=module.device), logits_to_keep=1).logits[:, -1]
        found.update(zip(alike, logits, strict=True))
    return torch.stack([found[ids] for ids in sequences]).cpu()


@cache
def every_edge(model, task, positional):
    scores = cb.attribute(model, task, "peap" if positional else "eap")
    return scores.top(len(scores), prune=False)


@cache
def edge_names(model, task, positional):
    return sorted(every_edge(model, task, positional).edges)


def random_circuit(model, task, positional, share, seed=0):
    names = edge_names(model, task, positional)
    return cb.Circuit.from_edges(model, task, random.Random(seed).sample(names, round(share * len(names))))
