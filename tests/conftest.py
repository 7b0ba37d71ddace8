"""Fixtures that several folders share. This file also puts tests/ on the import path."""

import gc
from pathlib import Path

import pytest
from hypothesis import settings

import circuitbook as cb
from circuitbook.imports import collector_paused

collect_ignore = ["stored"]  # nbval would run the notebook there

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")

# After the notebooks, these go first, so that no process is left alone with a long file at the end.
SLOW_FILES = [
    "test_every_page",
    "test_reference_values",
    "test_attribution",
    "test_discover",
    "test_nodes",
    "test_sweep_processes",
    "test_explain",
    "test_circuit_view",
    "test_stored_outputs",
    "test_aliasing_training",
    "test_editions",
    "test_fetch_command",
    "test_every_piece",
    "test_refinement",
    "test_eap_ig_files",
    "test_written_schemas",
    "test_built_in_tasks",
    "test_run_command",
    "test_build_command",
    "test_graph_study",
]

# Under --nbval-lax no output is compared. With these values, every line that the defaults run is still run.
SMALLER = {"attention_and_patching": "n = 4", "edge_attribution": "n = 8; patched = 8"}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collecting imports every library. Frozen, their objects are left out of each later garbage search."""
    with collector_paused():
        collected = yield
        gc.freeze()
    gc.set_threshold(50_000)
    return collected


def pytest_collection_modifyitems(config, items):
    for item in items:
        values = config.option.nbval_lax and SMALLER.get(item.path.stem)
        if values and "parameters" in item.cell.metadata.get("tags", []):
            item.cell.source += f"\n{values}"
    places = {name: place for place, name in enumerate(SLOW_FILES)}
    items.sort(key=lambda item: (item.path.suffix != ".ipynb", places.get(item.path.stem, len(places))))


@pytest.hookimpl(tryfirst=True, wrapper=True)
def pytest_runtest_protocol(item):
    """Where any warning is an error, the sockets that Jupyter left open earlier must be gone already."""
    if any("error" in mark.args for mark in item.iter_markers("filterwarnings")):
        gc.collect()
    return (yield)


@pytest.fixture(scope="session")
def gpt2():
    return cb.load_model("openai-community/gpt2")


@pytest.fixture(scope="session")
def ioi_32(gpt2):
    """The prompts on which EAP-IG's package was run."""
    import pandas as pd

    prompts = pd.read_csv(Path(__file__).parent / "reference" / "ioi_32.csv")
    # Without any, the aligner would spend a backward pass on spans, which that package's methods ignore.
    spans = prompts["clean"].str.extract(r"(?P<start>.*)(?P<end> \w+)").add_prefix("span:")
    return cb.load_task(prompts.join(spans), gpt2)


@pytest.fixture(scope="session")
def gpt2_words(gpt2):
    """GPT-2's tokenizer on a random model that costs nothing to run, for tests of prompts' form."""
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        module = GPT2LMHeadModel(GPT2Config(n_embd=8, n_layer=1, n_head=1))
    return cb.load_model(module, tokenizer=gpt2.tokenizer)
