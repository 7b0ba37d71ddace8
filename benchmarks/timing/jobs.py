"""Whole jobs, written against the released interface, so that either version of the library can run them."""

import warnings
from collections.abc import Callable
from functools import partial

import pandas as pd
import torch

import circuitbook as cb
from timing import prompts
from timing.clock import MODEL, Job, Row, Time, once, row, serve

# What `top` is asked for. Pruning leaves 200 to 320 edges of the small ones.
CURVES = {"small_circuits": (290, 320, 350, 380, 410), "large_circuits": (8000, 11000, 14000, 17000, 20000)}


def gpt2() -> cb.Model:
    return cb.load_model(MODEL, device="cpu")


def quickest(work: Callable[[], object], job: Job) -> Time:
    """Two versions may differ by only a tenth, and other work on the machine can only add time."""
    return min(once(work) for _ in range(job.repeats))


def discover(job: Job) -> list[Row]:
    model, pairs, found = gpt2(), prompts.months(), []
    taken = once(lambda: found.append(cb.discover(pairs, model)))
    return [row("discover", f"discover on {len(pairs)} pairs of months", taken, size=found[0].circuit.size)]


def refine(job: Job) -> list[Row]:
    """Judged on other prompts from templates that it has not seen."""
    model, refined = gpt2(), []
    ioi = partial(cb.load_task, "ioi", model, keep="top", order="both")
    task = ioi(n=192, seed=0, templates=[each for each in range(15) if each % 3])
    scores = cb.attribute(model, task[:48], "peap-ig", metric="log_prob")
    taken = once(lambda: refined.append(cb.refine(model, task, scores, 2500)))
    report = cb.evaluate(model, ioi(n=256, seed=1, templates=range(0, 15, 3)), refined[0])
    faithfulness = {measure: getattr(report, measure) for measure in ("hard", "normalized", "kl")}
    return [row("refine", "refine to 2,500 on 192 ioi prompts of both orders", taken, **faithfulness)]


def one_more_circuit(name: str, job: Job) -> list[Row]:
    model = gpt2()
    task = cb.load_task(prompts.reference(), model)
    scores = cb.attribute(model, task, "eap")
    first, circuits = scores.top(100), [scores.top(k) for k in CURVES[name]]
    cb.faithfulness_curve(model, task[:2], [first])

    short, whole = (
        quickest(partial(cb.faithfulness_curve, model, task, each), job)
        for each in ([first], [first, *circuits])
    )
    work = f"one more circuit in a curve, of {len(circuits[0]):,} to {len(circuits[-1]):,} edges"
    return [row(name, work, whole.since(short, 1 / len(circuits)))]


def scoring(name: str, work: str, pairs: Callable[[], pd.DataFrame], job: Job) -> list[Row]:
    model = gpt2()
    task = cb.load_task(pairs(), model)
    cb.attribute(model, task[:1], "peap")
    return [row(name, work, quickest(lambda: cb.attribute(model, task, "peap"), job))]


if __name__ == "__main__":
    torch.set_num_threads(1)
    warnings.simplefilter("ignore", cb.InputWarning)
    serve(
        {
            "discover": discover,
            "refine": refine,
            **{name: partial(one_more_circuit, name) for name in CURVES},
            "scoring": partial(scoring, "scoring", "scoring all edges by position", prompts.reference),
            "opening": partial(
                scoring, "opening", "the same after a shared opening", prompts.after_an_opening
            ),
        }
    )
