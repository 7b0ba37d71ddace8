"""Training, as the notebook aliasing/training describes it.

1. Each step draws new documents, so there is nothing to memorise.
2. The loss is the mean of −log p over the values in their statements, plus a multiple of that on the answer.
3. Every so many steps, a probe reads the model out on fixed documents, and the run is saved.

A step's documents depend on the seed and the step alone, and nothing else is random. So the weights and the
optimisers' state are all that a run needs in order to resume, and it resumes to the very same result.
"""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.optim import Optimizer
from tqdm import tqdm

from circuitbook.aliasing.language import ABSENT, Documents, Tokens
from circuitbook.aliasing.readout import columns, read
from circuitbook.aliasing.recipe import Recipe
from circuitbook.aliasing.run import (
    CURVE,
    Run,
    checkpoint_name,
    probe_documents,
    resume,
    state_of,
    weights_of,
)
from circuitbook.aliasing.setting import Setting
from circuitbook.aliasing.transformer import Transformer
from circuitbook.errors import InputError, whole_number
from circuitbook.models.hardware import choose_device
from circuitbook.storage import PathLike, expanded

_DOCUMENTS_AT_ONCE = 1024  # drawing them in bulk costs far less than a batch at a time


def train(
    setting: Setting | None = None,
    *,
    seed: int = 0,
    checkpoints: PathLike | None = None,
    until: int | None = None,
    device: str | torch.device | None = None,
) -> Run:
    """Train one model. The same setting and seed give the same run, on one machine and number of threads.

    Args:
        setting: By default, `Setting.of("small")`.
        seed: Draws the initial weights and the training documents.
        checkpoints: A folder, which many runs may share. The run is saved there after every probe, and goes
            on from there if it was begun before.
        until: Stop at the first probe from this step on. The schedule stays that of the whole budget.
        device: By default, CUDA where present.
    """
    setting = Setting.of() if setting is None else setting
    _check_trainable(setting)
    if (seed := whole_number("seed", seed, least=0)) >= 2**32:  # PyTorch would drop the higher bits
        raise InputError(f"seed must be below 2**32, not {seed}.")
    last = min(setting.recipe.steps, math.inf if until is None else whole_number("until", until, least=0))
    path = None if checkpoints is None else expanded(checkpoints) / checkpoint_name(setting, seed)

    with _arithmetic(device := choose_device(device)):
        model = Transformer(setting.architecture, len(setting.language.vocabulary), seed).to(device)
        optimisers = setting.recipe.optimisers(model)
        if path and path.exists():
            run = resume(path, setting, seed, model, optimisers)
        else:
            probe = _probe(model, probe_documents(setting), 0)
            run = Run(setting, seed, _curve([], 1), probe, None, {0: weights_of(model)})
            if path:
                run.save(path)  # now, so that a folder that cannot be written costs no training
        batches, documents = _batches(setting, seed, run.step), run.documents
        with tqdm(desc="training", initial=run.step, total=last, unit="step", delay=2, leave=False) as bar:
            while run.step < last and run.diverged_at is None:
                run = _to_next_probe(run, model, optimisers, batches, documents, bar)
                if path:
                    run.save(path)
    return run


def losses(model: Transformer, batch: Tokens, recipe: Recipe) -> list[Tensor]:
    """The loss to train on, and then the answer's own loss and accuracy."""
    real = batch.targets != ABSENT
    counted = batch.is_value if recipe.loss_on == "values" else real
    at, answer_column = columns(batch, counted.any(0))  # where logits are needed
    logits, targets = model(batch.inputs, at), batch.targets[:, at]
    each = F.cross_entropy(
        logits.flatten(0, 1),
        targets.flatten(),
        ignore_index=ABSENT,
        reduction="none",
    ).view_as(targets)  # −log p, for each token of each document
    answers = torch.arange(len(targets)), answer_column
    on_values = (each * counted[:, at]).sum() / counted.sum()
    loss = on_values + recipe.answer_weight * each[answers].mean()  # the loss
    is_right = logits.detach()[answers].argmax(-1) == targets[answers]
    # The last two count only the documents on which both rules agree.
    reported = each.detach()[answers], is_right.float()
    return [loss, *(values[batch.agrees].mean() for values in reported)]


def take_step(
    model: Transformer, optimisers: list[Optimizer], batch: Tokens, recipe: Recipe, step: int
) -> list[float]:
    """Learn from one batch, and return its `losses`."""
    with torch.autocast("cuda", torch.bfloat16, enabled=recipe.bfloat16 and batch.inputs.is_cuda):
        measured = losses(model, batch, recipe)
    measured[0].backward()
    if recipe.clip:
        torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
    for optimiser in optimisers:
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * recipe.rate(step)
        optimiser.step()
        optimiser.zero_grad()
    return [each.item() for each in measured]


def _to_next_probe(
    run: Run,
    model: Transformer,
    optimisers: list[Optimizer],
    batches: Iterator[Tokens],
    documents: Documents,
    bar: tqdm,
) -> Run:
    """A `Run` is a copy of the model and the optimisers, as they were at a probe."""
    recipe, rows, snapshots = run.setting.recipe, [], {}
    for step in range(run.step + 1, min(run.step + recipe.probe_every, recipe.steps) + 1):
        rows.append(take_step(model, optimisers, next(batches).to(model.embedding.device), recipe, step))
        if not math.isfinite(rows[-1][0]):
            return replace(run, diverged_at=step)
        if recipe.keeps_snapshot(step):
            snapshots[step] = weights_of(model)
        bar.update()
    probe = _probe(model, documents, step)  # the first to run the weights that the last step made
    if not math.isfinite(probe["median_delta"].item()):
        return replace(run, diverged_at=step)
    earlier = {each: weights for each, weights in run.weights_by_step.items() if recipe.keeps_snapshot(each)}
    return replace(
        run,
        curve=pd.concat([run.curve, _curve(rows, run.step + 1)]),
        probes=pd.concat([run.probes, probe]),
        weights_by_step=earlier | snapshots | {step: weights_of(model)},
        optimiser_state=state_of(optimisers) if step < recipe.steps else {},
    )


def _probe(model: Transformer, documents: Documents, step: int) -> pd.DataFrame:
    return pd.DataFrame([read(model, documents).to_dict()], pd.Index([step], name="step"))


def _batches(setting: Setting, seed: int, taken: int) -> Iterator[Tokens]:
    """The batches that follow the first `taken`."""
    language, size = setting.language, setting.recipe.batch_size
    count = max(1, _DOCUMENTS_AT_ONCE // size)
    draw, first = divmod(taken, count)
    while True:
        rng = np.random.default_rng([seed, draw, 1])  # the 1 keeps these apart from the probe documents
        tokens = language.sample(count * size, rng, disagreeing=language.disagreeing).tokens()
        yield from (tokens[i * size : (i + 1) * size] for i in range(first, count))
        draw, first = draw + 1, 0


def _curve(rows: list[list[float]], first: int) -> pd.DataFrame:
    return pd.DataFrame(rows, pd.RangeIndex(first, first + len(rows), name="step"), CURVE, dtype=float)


@contextmanager
def _arithmetic(device: torch.device) -> Iterator[None]:
    """Repeatable kernels on a GPU. On a CPU, no denormal numbers: sharp attention is full of them, and they
    halve its speed."""
    was_flushing = sys.float_info.min / 2 == 0
    was_repeatable = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.set_flush_denormal(True)
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(was_flushing)
        if device.type == "cuda":
            torch.use_deterministic_algorithms(was_repeatable, warn_only=only_warned)


def _check_trainable(setting: Setting) -> None:
    if not isinstance(setting, Setting):
        raise InputError(f"setting must be a Setting, such as Setting.of('small'), not {setting!r}.")
    if setting.language.ceiling == 1:
        raise InputError(
            "With one distance, copying by position is always right, so there is no shortcut to escape. "
            "Make max_distance larger than min_distance."
        )
    if setting.language.disagreeing == 1:
        raise InputError(
            "Accuracy is measured on documents where the rules agree. Make disagreeing less than 1."
        )
