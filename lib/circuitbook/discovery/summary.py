"""The sentences that the terminal and the report share."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from circuitbook.discovery.plan import Plan

SOURCES = {"file": "given with the prompts", "aligner": "from the aligner", "tokens": "a token each"}


def prompts(plan: Plan) -> str:
    lengths = [len(pair.clean) for pair in plan.task.pairs]
    tokens = " to ".join(map(str, sorted({min(lengths), max(lengths)})))
    score, choose, judge = map(len, plan.rows.values())
    left_out = f", of the {plan.read} read" if plan.read != plan.answers else ""
    if plan.settings.every_piece:
        left_out = f", one for each piece of {plan.answers} answers{left_out}"
    grouped = " Each group is in one set." if any(pair.group for pair in plan.task.pairs) else ""
    return (
        f"{len(plan.task)} prompts of {tokens} tokens{left_out}: {score} score the edges, {choose} choose "
        f"the size, and {judge} judge the circuit.{grouped}"
    )


def span_source(plan: Plan) -> str:
    if plan.settings.spans == "claude" and plan.task.schema.automatic:
        return "Spans, from the aligner, until Claude is asked"
    return f"Spans, {SOURCES.get(plan.settings.spans or '', 'from Claude')}"


def spans(plan: Plan) -> str:
    return f"{span_source(plan)}: {' | '.join(plan.task.spans)}"


def with_interval(row: pd.Series, measure: str) -> str:
    digits = 3 if measure == "kl" else 2
    if not math.isfinite(row[f"{measure}_high"]):
        return f"{row[measure]:z.{digits}f} (too few groups for an interval)"
    return "{0:z.{3}f} ({1:z.{3}f} to {2:z.{3}f})".format(
        *(row[measure + end] for end in ("", "_low", "_high")), digits
    )


def comparison(results: Mapping[str, Any], judged: pd.DataFrame) -> pd.DataFrame:
    rows = judged.copy()
    if (small := _small(results)) is not None:
        rows.loc["small"] = small
    columns = {"size": rows["size"].map("{:,.0f}".format)}
    for name, measure in [("hard", "hard"), ("normalized", "normalized"), ("KL", "kl")]:
        columns[name] = rows.apply(with_interval, axis="columns", measure=measure)
    return pd.DataFrame(columns).rename_axis(None)


def findings(results: Mapping[str, Any], judged: pd.DataFrame, curve: pd.DataFrame) -> list[str]:
    """The result in a few sentences, the held-out value first."""
    return [*headline(results, judged), *details(results, judged, curve)]


def headline(results: Mapping[str, Any], judged: pd.DataFrame) -> list[str]:
    if not results["edges"]:
        return ["No circuit: at this size, no path of edges leads from the prompt to the output."]
    measure, target = results["measure"] or "hard", results["target"]
    does = _does(judged.loc["circuit"], measure)
    said = [f"On {results['prompts_to_judge']} held-out prompts, the circuit {does}."]
    if target is not None:
        said.append(_against_target(results, measure, target))
    said.append(f"It has {_extent(judged.loc['circuit'], results)}.")
    if results.get("large"):
        said.append("That is a large part of the model, and far too much to read.")
    if (small := _small(results)) is not None:
        said.append(f"A small circuit, with {_extent(small, results)}, {_does(small, measure)}.")
        if measure == "hard":
            said.append(f"The small one {_does(small, 'normalized')}.")
    elif results.get("large") and target is not None:
        said.append("No small circuit restored even half of the effect.")
    return said


def details(results: Mapping[str, Any], judged: pd.DataFrame, curve: pd.DataFrame) -> list[str]:
    said = []
    measure, target = results["measure"] or "hard", results["target"]
    other = "normalized" if measure == "hard" else "hard"
    if results["reached"] is False and results["edges"]:
        said.append(
            f"No circuit reached a {measure} faithfulness of {target:g} on the prompts that choose the size, "
            f"up to a size of {curve['size'].max():,.0f}. This one came nearest, at "
            f"{results[f'choosing_{measure}']:.2f}."
        )
    return [
        *said,
        f"Its held-out {other} faithfulness is {with_interval(judged.loc['circuit'], other)}.",
        *_doubts(results),
        f"Of its edges, {results['core_edges']:,} were chosen again under every resample of the prompts and "
        f"every method, {results['contingent_edges']:,} more under at least half of them, and "
        f"{results['noise_edges']:,} under fewer.",
    ]


def _small(results: Mapping[str, Any]) -> pd.Series | None:
    """The small circuit's row of a comparison. A folder from before there was one lacks the keys."""
    row = {name.removeprefix("small_"): value for name, value in results.items() if name.startswith("small_")}
    return pd.Series(row, dtype=float) if row.get("size") else None


def _does(row: pd.Series, measure: str) -> str:
    does = (
        "gives the model's own next token on {:.0%}"
        if measure == "hard"
        else "restores {:z.0%} of the effect"
    )
    return f"{does.format(row[measure])}: a {measure} faithfulness of {with_interval(row, measure)}"


def _extent(row: pd.Series, results: Mapping[str, Any]) -> str:
    share = 100 * row["size"] / results["whole_size"]
    size = f" and a size of {row['size']:,.0f}" * bool(round(row["size"]) != row["edges"])
    return f"{row['edges']:,.0f} edges{size}, which is {share:.2g}% of the model"


def _against_target(results: Mapping[str, Any], measure: str, target: float) -> str:
    value, low, high = (results[measure + end] for end in ("", "_low", "_high"))
    if low is not None and low >= target:
        return f"That clearly meets the target of {target:g}."
    if high is not None and high < target:
        return f"That clearly misses the target of {target:g}."
    prompts, groups = results["prompts_to_judge"], results.get("groups_to_judge", 0)
    few = f"{prompts} prompts" + f" in {groups} group{'s' * (groups != 1)}" * (0 < groups < prompts)
    return (
        f"That {'meets' if value >= target else 'misses'} the target of {target:g}, but {few} are too few "
        "to tell on which side of it the true value lies."
    )


def _doubts(results: Mapping[str, Any]) -> list[str]:
    # An interval of one group has no ends, which a stored folder has as null.
    low, high = (results[f"normalized_{end}"] for end in ("low", "high"))
    low, high, doubts = -math.inf if low is None else low, math.inf if high is None else high, []
    if results["edges"] and low <= results["random_normalized"]:
        doubts.append("It is not clearly better than a random circuit of the same size.")
    if high < 0.5:
        doubts.append("It restores less than half of the whole model's effect on the metric.")
    if low > 1:
        doubts.append(
            "It is surer of the answer than the whole model, so it lacks edges that hold the model back."
        )
    if results["edges"] and results["knockout_normalized"] > 0.5:
        doubts.append(
            "Without it the model keeps more than half of the effect, so other routes do the job too."
        )
    return doubts
