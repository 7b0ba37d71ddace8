"""Real tokenizers on models that cost nothing to run."""

from functools import cache

import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import circuitbook as cb


@cache
def under(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = AutoModelForCausalLM.from_config(tiny.config("gpt2", vocab_size=len(tokenizer)))
    return cb.load_model(module, tokenizer=tokenizer)
