"""Fixtures that several folders share. This file also puts tests/ on the import path."""

import pytest
from hypothesis import settings

import circuitbook as cb

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def gpt2():
    return cb.load_model("openai-community/gpt2")


@pytest.fixture(scope="session")
def gpt2_words(gpt2):
    """GPT-2's tokenizer on a random model that costs nothing to run, for tests of prompts' form."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1))
    return cb.load_model(module, tokenizer=gpt2.tokenizer)
