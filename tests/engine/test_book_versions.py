"""The book's simple versions that no notebook holds against the library give what its fast ones do."""

import ast
import json
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tiny
import torch
from torch.testing import assert_close

import circuitbook as cb
from circuitbook.attribution import fingerprint

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


def from_notebook(notebook, *names):
    """The last of these functions, as the notebook defines it, without the decorator that checks it."""
    cells = json.loads((NOTEBOOKS / f"{notebook}.ipynb").read_text("utf-8"))["cells"]
    code = ast.parse("\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"))
    code.body = [node for node in code.body if isinstance(node, ast.FunctionDef) and node.name in names]
    for function in code.body:
        function.decorator_list = []
    exec(compile(code, notebook, "exec"), defined := {"np": np})
    return defined[names[-1]]


def attend(block, x):
    future = torch.full((len(x), len(x)), -torch.inf, dtype=x.dtype).triu(1)
    return block.attn(block.ln_1(x)[None], attention_mask=future[None, None])[0][0]


@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_the_toy_runner_runs_a_transformers_circuit_as_the_library_does(seed):
    module, model = tiny.transformer("gpt2"), tiny.model("gpt2")
    task, body, parts = tiny.task(model), module.transformer, {}
    # Each part of the toy reads all that came before it, so the heads of a layer make one part.
    for layer, block in enumerate(body.h):
        parts[f"a{layer}"] = partial(attend, block)
        parts[f"m{layer}"] = lambda x, block=block: block.mlp(block.ln_2(x))
    parts["logits"] = lambda x: module.lm_head(body.ln_f(x[-1]))
    order, rng = ["input", *parts], np.random.default_rng(seed)
    pairs = {(u, r) for i, r in enumerate(order) for u in order[:i] if rng.random() < 0.7}

    def nodes(name, ports=("",)):
        is_heads = name[0] == "a"
        return [f"{name}.h{h}{port}" for h in range(model.n_heads) for port in ports] if is_heads else [name]

    edges = [f"{a}->{b}" for u, r in pairs for a, b in product(nodes(u), nodes(r, ("<q>", "<k>", "<v>")))]
    report = cb.evaluate(model, task, cb.Circuit.from_edges(model, task, edges))
    run_circuit = from_notebook("peap/faithfulness", "run_model", "run_circuit_solution")

    def embed(ids):
        return body.wte.weight[list(ids)] + body.wpe.weight[: len(ids)]

    simple = [run_circuit(parts, pairs, embed(pair.clean), embed(pair.corrupted)) for pair in task.pairs]
    assert_close(report.logits, torch.stack(simple))
    assert abs(report.normalized - 1) > 0.01 and report.metric != pytest.approx(report.empty)


def test_the_books_shapley_values_are_the_librarys():
    scores = dict(
        zip(product((0, 1), repeat=3), torch.randn(8, 1, generator=torch.manual_seed(0)), strict=True)
    )
    simple = from_notebook("fingerprints/reading", "shapley_solution")(
        lambda channels: float(scores[tuple(int(each in channels) for each in "qkv")])
    )
    assert fingerprint.shapley(scores)[0].tolist() == pytest.approx([*simple.values()], abs=1e-6)


def test_the_books_ways_of_handing_credit_down_are_the_librarys():
    rng = np.random.default_rng(0)
    credit, phi, along = rng.random(5), rng.normal(size=(3, 5)), rng.normal(size=(3, 4, 5))
    attention = np.tril(rng.random((5, 5)))

    def library(attention):
        T, sizes = torch.tensor(credit)[None, None], torch.tensor(abs(phi))[None, :, None]
        return fingerprint.edges_into_heads(T, sizes, torch.tensor(abs(along))[None], attention)[0].numpy()

    hand_down = from_notebook("fingerprints/reading", "hand_down_solution")
    assert library(None)[..., 2] == pytest.approx(hand_down(credit[2], phi[:, 2], along[..., 2]))
    trace_down = from_notebook("fingerprints/reading", "trace_down_solution")
    traced = library(torch.tensor(attention)[None, None])
    assert traced.sum(0) == pytest.approx(trace_down(credit, phi, along, attention))
