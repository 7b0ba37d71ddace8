"""Judge circuits. Batches loop outside and circuits inside, so each reference run is made once."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import pandas as pd
import torch
from jaxtyping import Float
from scipy.special import stdtrit
from torch import Tensor

from circuitbook.batching import memory
from circuitbook.batching.batches import batches, progress
from circuitbook.batching.reference import changes_nothing, reference_runner, run_batches
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.origin import fit_task
from circuitbook.datasets.screening import FEWEST_TO_JUDGE
from circuitbook.errors import InputError, unknown, warn
from circuitbook.evaluation.paper_runner import run_as_paper, wire_as_paper
from circuitbook.evaluation.report import Report
from circuitbook.evaluation.runner import run_circuit
from circuitbook.evaluation.stream import Workspace
from circuitbook.evaluation.wiring import wire
from circuitbook.models.model import Model
from circuitbook.tasks.metrics import Batch, Metric, MetricFunction, check_finite, choose_metric, kl
from circuitbook.tasks.task import Task, check_pairing, token_texts

# How each runner lays out a circuit, and how it runs one.
RUNNERS = {"strict": (wire, run_circuit), "paper": (wire_as_paper, run_as_paper)}
# Two passes that should agree were seen to differ by up to 12 roundings of the largest logit.
ROUNDINGS = 64


def evaluate(
    model: Model,
    task: Task,
    circuit: Circuit,
    *,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
    runner: str = "strict",
) -> Report:
    """Run a circuit on a task's prompts, with every other edge taken from the task's reference.

    Args:
        metric: `logit_diff`, `log_prob`, `prob_diff`, `kl`, or `f(last_logits, batch)`; by default
            the task's.
        batch_size: Prompts at a time; by default as many as suit the memory. It changes no result.
        runner: `strict`, or `paper` for the way of PEAP's authors, which lets the clean prompt leak in.
    """
    return _reports(model, task, [circuit], metric, batch_size, runner)[0]


def faithfulness_curve(
    model: Model,
    task: Task,
    circuits: Iterable[Circuit] | Mapping[object, Circuit],
    *,
    metric: str | MetricFunction | None = None,
    batch_size: int | None = None,
    runner: str = "strict",
    reports: bool = False,
) -> pd.DataFrame:
    """`evaluate` for many circuits at less cost: a row a circuit, with 95% intervals.

    The columns are `edges`, `size`, `metric`, `soft`, and `normalized`, `hard` and `kl`, each of these with
    its `_low` and `_high`. Given a mapping, its keys become the index. With `reports`, a last column,
    `report`, holds each circuit's `Report`, for comparisons prompt by prompt.
    """
    if isinstance(circuits, Mapping):
        index, listed = pd.Index(list(circuits)), list(circuits.values())
    else:
        index, listed = None, list(circuits) if isinstance(circuits, Iterable) else [circuits]
    if not listed:
        raise InputError("There are no circuits to judge. Give at least one.")
    rows = []
    for circuit, report in zip(
        listed, _reports(model, task, listed, metric, batch_size, runner), strict=True
    ):
        row = {"edges": len(circuit), "size": circuit.size, "metric": report.metric, "soft": report.soft}
        for measure in ("normalized", "hard", "kl"):
            low, high = report.interval(measure)
            row |= {measure: getattr(report, measure), f"{measure}_low": low, f"{measure}_high": high}
        rows.append(row | {"report": report} if reports else row)
    return pd.DataFrame(rows, index=index)


def _reports(
    model: Model,
    task: Task,
    circuits: Sequence[Circuit],
    metric: str | MetricFunction | None,
    batch_size: int | None,
    runner: str,
) -> list[Report]:
    """Circuits that cut the prompts alike run together."""
    tasks = _fit_each(model, task, circuits)
    alike: dict[object, list[int]] = {}
    for index, each in enumerate(tasks):
        alike.setdefault((each.spans, each.schema.counts), []).append(index)
    reports: dict[int, Report] = {}
    for indices in alike.values():
        some = [circuits[index] for index in indices]
        found = _reports_in_one_cut(model, tasks[indices[0]], some, metric, batch_size, runner, not reports)
        reports |= zip(indices, found, strict=True)
    return [reports[index] for index in range(len(circuits))]


@torch.no_grad()
def _reports_in_one_cut(
    model: Model,
    task: Task,
    circuits: Sequence[Circuit],
    metric: str | MetricFunction | None,
    batch_size: int | None,
    runner: str,
    check_gap: bool,
) -> list[Report]:
    if runner not in RUNNERS:
        raise unknown("runner", runner, RUNNERS)
    lay_out, run = RUNNERS[runner]
    weights, chosen = model.weights, choose_metric(metric, task)
    distinct = list(dict.fromkeys(circuits))
    wirings = [lay_out(model, circuit.graph, circuit.indices, task.reference) for circuit in distinct]
    rows, by_batch, moved, workspace = [], [], [], Workspace()
    with progress("Running circuits", len(task) * len(distinct), "run") as bar:
        for batch, clean, reference in run_batches(
            model, task, batch_size, None, skips_opening=runner == "strict"
        ):
            assert batch.full_logits is not None
            # The whole model and the empty circuit come first.
            measured = [batch.full_logits, weights.unembed(batch.packing.last(reference.final))]
            moved.append(_differ(*measured))
            measured = [_measure(logits, batch, chosen) for logits in measured]
            for wiring in wirings:
                measured.append(_measure(run(weights, wiring, batch, reference, workspace), batch, chosen))
                bar.update(len(batch.rows))
            rows.append(batch.rows)
            by_batch.append(torch.stack(measured))
            del clean, reference  # before the next batch's are made
    outcomes = torch.cat(by_batch, dim=1)[:, torch.cat(rows).argsort()].cpu().double()
    check_finite(outcomes, "values", model, chosen)
    full, empty, *each = outcomes
    outcome_of = dict(zip(distinct, each, strict=True))
    if check_gap:
        _check_gap(full[:, 0] - empty[:, 0], bool(torch.stack(moved).any()), task, chosen)
    shared = pd.DataFrame({"prompt": task.to_frame()["clean"], "full": full[:, 0], "empty": empty[:, 0]})
    return [
        Report(
            per_prompt=_per_prompt(task, shared, outcome_of[circuit], full),
            size=circuit.size,
            metric_name=chosen.name,
            is_difference=chosen.is_difference,
            rerun=partial(_logits, model, task, circuit, batch_size, runner),
            groups=tuple(pair.group for pair in task.pairs),
        )
        for circuit in circuits
    ]


def fit_circuits(model: Model, task: Task, circuits: Sequence[Circuit]) -> Task:
    """The task in the first circuit's spans, once the circuits are known to suit it and the model."""
    return next(iter(_fit_each(model, task, circuits)), task)


def _fit_each(model: Model, task: Task, circuits: Sequence[Circuit]) -> list[Task]:
    """The task in each circuit's spans. One without positions goes with the first that has them."""
    check_pairing(model, task)
    for circuit in circuits:
        if not isinstance(circuit, Circuit):
            raise InputError(
                f"Expected a circuit, not a {type(circuit).__name__}. "
                "Make one with scores.top, scores.within or cb.Circuit.from_edges."
            )
    cuts: dict[object, Task] = {}
    for origin, graph in dict.fromkeys((circuit.origin, circuit.graph) for circuit in circuits):
        fitted = fit_task(origin, graph, model, cuts.get((graph.spans, graph.layout), task))
        if graph.spans:
            cuts[graph.spans, graph.layout] = fitted
    first = next(iter(cuts.values()), task)
    return [cuts.get((circuit.spans, circuit.graph.layout), first) for circuit in circuits]


def _measure(
    logits: Float[Tensor, "batch vocabulary"], batch: Batch, metric: Metric
) -> Float[Tensor, "batch 3"]:
    """The metric, the divergence from the whole model, and the top token."""
    return torch.stack([metric(logits, batch), (-kl(logits, batch)).clamp(min=0), logits.argmax(-1)], dim=-1)


def _per_prompt(task: Task, shared: pd.DataFrame, outcome: Tensor, full: Tensor) -> pd.DataFrame:
    top, full_top = outcome[:, 2].long(), full[:, 2].long()
    frame = shared.assign(
        kl=outcome[:, 1].numpy(),
        top_token=token_texts(task, top.tolist()),
        full_top_token=token_texts(task, full_top.tolist()),
        agrees=(top == full_top).numpy(),
    )
    frame.insert(1, "metric", outcome[:, 0].numpy())
    return frame


def _differ(full: Tensor, empty: Tensor) -> Tensor:
    """Whether two passes' logits differ by more than rounding."""
    rounding = torch.finfo(full.dtype).eps * full.abs().max()
    return (full - empty).abs().max() > ROUNDINGS * rounding


def _check_gap(gap: Float[Tensor, " prompt"], moved: bool, task: Task, metric: Metric) -> None:
    """Normalized faithfulness divides by the mean of this gap between the whole model and no circuit."""
    cause = f"The {task.reference} reference leaves {metric.name}"
    if changes_nothing(task) or not moved or gap.mean() == 0:
        raise InputError(
            f"{cause} unchanged, so no circuit can be judged. Change the reference or the metric."
        )
    count = len(gap)
    if count >= FEWEST_TO_JUDGE and gap.mean().abs() < stdtrit(count - 1, 0.975) * gap.std() / count**0.5:
        warn(
            f"{cause} about the same on these prompts, so normalized faithfulness divides by noise. "
            "Use more prompts, or ones that the model gets right."
        )


@torch.no_grad()
def _logits(model: Model, task: Task, circuit: Circuit, batch_size: int | None, runner: str) -> Tensor:
    lay_out, run = RUNNERS[runner]
    wiring = lay_out(model, circuit.graph, circuit.indices, task.reference)
    wide = torch.promote_types(model.dtype, torch.float32)
    logits = torch.empty(len(task), model.d_vocab, dtype=wide)  # on the host, since it can be large
    reference = reference_runner(model, task, batch_size)
    for batch in batches(model, task, batch_size, "Running the circuit", memory.of_running(model)):
        logits[list(batch.row_numbers)] = run(model.weights, wiring, batch, reference(batch)).cpu()
    return logits
