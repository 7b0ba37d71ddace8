"""auto-circuit on the reference prompts. This runs in the peer's environment.

Prompts of one length make a batch, so that it spends nothing on padding. Each step is timed once.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from auto_circuit.data import PromptDataLoader, PromptDataset
from auto_circuit.experiment_utils import load_tl_model
from auto_circuit.prune import run_circuits
from auto_circuit.prune_algos.mask_gradient import mask_gradient_prune_scores
from auto_circuit.types import PatchType
from auto_circuit.utils.graph_utils import patchable_model
from auto_circuit.utils.tensor_ops import batch_answer_diffs
from transformer_lens import loading_from_pretrained

from timing.agreement import largest_difference
from timing.clock import CIRCUIT_SIZES, MODEL, Job, Row, Time, now, row, serve


def measure(job: Job) -> list[Row]:
    torch.set_num_threads(1)
    # It knows GPT-2 by an older name, under which it would download the weights again.
    loading_from_pretrained.OFFICIAL_MODEL_NAMES.append(MODEL)
    lens = load_tl_model(MODEL, torch.device("cpu"))
    model = patchable_model(lens, factorized=True, slice_output="last_seq", separate_qkv=True)
    pairs = job.get("pairs")
    loaders = by_length(pairs)

    start, scores = now(), defaultdict(float)
    for loader in loaders:
        means = mask_gradient_prune_scores(model, loader, None, "logit", "avg_diff", mask_val=0.0)
        for module, mean in means.items():
            scores[module] += mean * len(loader.dataset) / len(pairs)
    taken = now().since(start)
    named = {our_name(edge.name): float(edge.prune_score(scores)) for edge in model.edges}
    difference = largest_difference("auto-circuit's EAP scores", job.get("scores"), named)
    common = {"tool": "auto-circuit 1.0.1", "prompts": len(pairs)}
    rows = [row("auto_circuit_eap", "eap scores", taken, **common, edges=len(named), difference=difference)]

    sizes, metrics = TimedSizes(), defaultdict(float)
    for loader in loaders:
        outputs = run_circuits(model, loader, sizes, scores, PatchType.TREE_PATCH)
        (batch,) = loader
        for k, logits in zip(CIRCUIT_SIZES, outputs.values(), strict=True):
            metrics[f"top({k})"] += float(batch_answer_diffs(logits[batch.key], batch).sum()) / len(pairs)
    difference = largest_difference("auto-circuit's logit differences", job.get("metrics"), metrics)
    for k in CIRCUIT_SIZES:
        name, work = f"auto_circuit_circuit_{k}", f"one more circuit in a curve, top({k})"
        rows.append(row(name, work, sizes.total(k), **common, difference=difference))
    return rows


def by_length(pairs: list[Any]) -> list[PromptDataLoader]:
    groups = defaultdict(list)
    for pair in pairs:
        groups[len(pair[0])].append(pair)
    datasets = (PromptDataset(*map(torch.tensor, zip(*group, strict=True))) for group in groups.values())
    return [PromptDataLoader(dataset, None, 0, batch_size=len(dataset)) for dataset in datasets]


class TimedSizes:
    """The sizes of a curve, which note the time that the loop over them spends on each."""

    def __init__(self) -> None:
        self.times: dict[int, list[Time]] = defaultdict(list)

    def __iter__(self) -> Iterator[int]:
        for k in CIRCUIT_SIZES:
            start = now()
            yield k
            self.times[k].append(now().since(start))

    def total(self, k: int) -> Time:
        return Time(*map(sum, zip(*self.times[k], strict=True)))


def our_name(edge: str) -> str:
    """`A5.5->A8.6.V` is `a5.h5->a8.h6<v>`."""
    edge = edge.replace("Resid Start", "input").replace("Resid End", "logits").replace("MLP ", "m")
    return re.sub(r"\.([QKV])$", r"<\1>", re.sub(r"A(\d+)\.", r"a\1.h", edge)).lower()


if __name__ == "__main__":
    serve({"auto_circuit": measure})
