"""Discover a circuit.

1. Check the prompts and the model, and deal the prompts into three sets (`plan.py`).
2. Score every edge on the first set.
3. Search for a small circuit that reaches the target on the second, with a margin (`search.py`).
4. Judge it once on the third, beside a random circuit, its knock-out and no circuit.
5. Mark how stable each of its edges is (`resampling.py`).
6. Explain what it does, on the judging prompts.
"""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import partial
from typing import Any

import pandas as pd

from circuitbook.attribution.methods import attribute
from circuitbook.batching.reference import keeping_runs
from circuitbook.circuits.circuit import Circuit
from circuitbook.circuits.scores import Scores
from circuitbook.discovery import resampling, summary
from circuitbook.discovery.out_folder import check_folder
from circuitbook.discovery.plan import Plan, Source, ask_claude, make_plan
from circuitbook.discovery.result import Discovery
from circuitbook.discovery.search import ladder, search, small_stand_in
from circuitbook.discovery.sets import to_explain
from circuitbook.discovery.settings import MODEL, Settings
from circuitbook.errors import InputError, InputWarning, warn
from circuitbook.evaluation import refinement
from circuitbook.evaluation.faithfulness import faithfulness_curve
from circuitbook.explanation.explain import explain
from circuitbook.explanation.explanation import Explanation
from circuitbook.storage import PathLike
from circuitbook.tasks.metrics import MetricFunction

Tell = Callable[[str], None]

# Warnings of `load_task` that the plan settles: it stops at a model that guesses, and keeps repeats together.
SETTLED = ("guessing", "repeats")


def discover(
    prompts: Source,
    model: Any = MODEL,
    *,
    out: PathLike | None = None,
    target: float | None = None,
    measure: str | None = None,
    size: float | None = None,
    max_size: float | None = None,
    spans: str | None = None,
    method: str = "peap-ig",
    metric: str | MetricFunction | None = None,
    rank_by: str | MetricFunction | None = None,
    reference: str | None = None,
    refine: bool = False,
    refine_steps: int | None = None,
    seed: int = 0,
    revision: str | None = None,
    device: str | None = None,
    dtype: str | None = None,
    batch_size: int | None = None,
    n: int | None = None,
    drop_unequal: bool = False,
    first_piece: bool = False,
    every_piece: bool = False,
    encoding: str | None = None,
    exact: bool = False,
    counterfactual: str | None = None,
    chat: bool = False,
    claude: str | None = None,
    max_calls: int | None = None,
) -> Discovery:
    """Find a small circuit that reaches a faithfulness, judge it on other prompts, and explain it.

    Args:
        prompts: The path of a prompt file, a DataFrame or Dataset, a built-in task, or "example".
        model, revision, device, dtype: As for `load_model`.
        out: A folder for the report and the other files. Without it, `Discovery.save` writes them later.
        target: The faithfulness to reach; by default 0.9.
        measure: What the target applies to: `hard` or `normalized`. The default is `hard`, unless the
            circuit without edges reaches that.
        size: A size in token-level edges, in place of a target.
        max_size: The largest size to try; by default half of the model's edges.
        spans: `file`, `aligner`, `tokens` (a span each) or `claude`. The default is the file's if it has
            any, and otherwise the aligner's. `claude` sends the clean prompts to Anthropic's API.
        method, metric, batch_size: As for `attribute`.
        rank_by: The metric whose scores rank the edges. The default is `metric` if you give one, and
            otherwise one that suits the measure.
        refine: Also try circuits from `cb.refine`, which are smaller and take several times as long.
        refine_steps: The steps of each refinement.
        seed: Deals the prompts, and draws the random circuit and the resamples.
        reference, n, drop_unequal, first_piece, every_piece, encoding, exact, chat: As for `load_task`.
        counterfactual: Which of MIB's counterfactuals corrupts the prompts, as for `load_task`.
        claude, max_calls: As for `write_schema`.
    """
    given = locals()
    settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    if out is not None:
        check_folder(out, prompts)
    found = carry_out(*prepare(prompts, settings), tell=lambda _: None)
    if out is not None:
        found.save(out)
    return found


def prepare(prompts: Source, settings: Settings) -> tuple[Plan, list[str]]:
    """The plan, and the warnings that making it gave."""
    notes: list[str] = []
    with _noting(notes):
        return make_plan(prompts, settings), notes


def carry_out(plan: Plan, notes: list[str], tell: Tell) -> Discovery:
    with _noting(notes):
        if plan.settings.spans == "claude":
            plan = ask_claude(plan)
            tell(summary.spans(plan))
        model, sets, settings = plan.model, plan.sets, plan.settings
        with keeping_runs():
            circuit, scores, curve = find(plan, tell)

            tell(f"3/5 Judging the circuit on the last {len(sets['judge'])}")
            rivals: dict[object, Circuit] = {
                "circuit": circuit,
                "random": circuit.random_like(settings.seed),
                "knock-out": circuit.complement(),
                "no edges": scores.top(0),
            }
            if (small := small_stand_in(scores, plan.goal, circuit, curve)) is not None:
                rivals["small"] = small
            comparison = _run(plan, "judge", rivals).rename_axis("circuit")

            tell("4/5 Checking each edge against resamples and other methods")
            score = partial(attribute, model, sets["score"], batch_size=settings.batch_size)
            others = {
                f"{method} on {metric}": score(method, metric=metric)
                for method, metric in resampling.other_methods(settings.method, settings.rank_by, plan.task)
            }
            # Rankings need more room than refinement does, so they get what the search would have given them.
            plain = curve[~curve["refined"] & (curve["with_margin"] >= (plan.goal.target or 2))]["size"]
            room = max([circuit.size, *plain[:1]])
            edges = resampling.mark_stability(circuit, scores, others, room, settings.seed)

        tell("5/5 Explaining what its strongest heads and MLPs do")
        explanation = _explain(plan, circuit)
    four = comparison.drop("small", errors="ignore")
    reports, table = four.pop("report").to_dict(), four.drop(columns="soft")
    its_row = {} if small is None else comparison.loc["small"].to_dict()
    return Discovery(
        circuit, scores, reports, table, curve, edges, tuple(notes), plan, explanation, small, its_row
    )


def find(plan: Plan, tell: Tell) -> tuple[Circuit, Scores, pd.DataFrame]:
    """The circuit, the scores that it was cut from and the curve. The judging prompts play no part."""
    model, scoring, settings = plan.model, plan.sets["score"], plan.settings
    tell(f"1/5 Scoring the edges on {len(scoring)} prompts")
    scores = attribute(
        model, scoring, settings.method, metric=settings.rank_by, batch_size=settings.batch_size
    )

    tell(f"2/5 Trying sizes on {len(plan.rows['choose'])} others")
    refine = partial(
        refinement.refine, model, scoring, scores, steps=settings.refine_steps, seed=settings.seed
    )
    runs = partial(_run, plan, "choose"), partial(_run, plan, "score")
    sizes = ladder(scores.graph, settings.max_size)
    circuit, curve = search(scores, plan.goal, sizes, *runs, refine if settings.refine else None)
    return circuit, scores, curve


def _run(plan: Plan, prompts: str, circuits: list[Circuit] | dict[object, Circuit]) -> pd.DataFrame:
    metric, batch_size = plan.settings.metric, plan.settings.batch_size
    return faithfulness_curve(
        plan.model, plan.sets[prompts], circuits, metric=metric, batch_size=batch_size, reports=True
    )


def _explain(plan: Plan, circuit: Circuit) -> Explanation | None:
    if not circuit.nodes:
        return None
    settings, prompts = plan.settings, to_explain(plan.sets["judge"])
    # The divergence is zero and flat at the whole model, so it cannot say which way a node pushes.
    metric = None if settings.metric == "kl" else settings.metric
    try:
        return explain(plan.model, prompts, circuit, metric=metric, batch_size=settings.batch_size)
    except InputError as error:  # the circuit took minutes to find, and stands without it
        warn(f"The circuit has no explanation. {error}")
        return None


@contextmanager
def _noting(notes: list[str]) -> Iterator[None]:
    """Keep each `InputWarning` for the report, and pass every warning on, even if the work fails."""
    caught: list[warnings.WarningMessage] = []
    try:
        with warnings.catch_warnings(record=True, action="always", category=InputWarning) as caught:
            yield
    finally:
        for each in caught:
            if getattr(each.message, "topic", "") not in SETTLED and str(each.message) not in notes:
                if issubclass(each.category, InputWarning):
                    notes.append(str(each.message))
                warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
