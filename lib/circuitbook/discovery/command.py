"""`circuitbook discover`. Every command imports this file, so PyTorch waits until the options are sound."""

import sys
import warnings
from dataclasses import fields
from typing import Annotated, Any

import typer

from circuitbook.discovery.settings import METHODS, MODEL, Settings, for_command
from circuitbook.errors import InputError, InputWarning


def _option(panel: str, metavar: str | None, text: str, *flag: str) -> Any:
    return typer.Option(*flag, metavar=metavar, help=text, rich_help_panel=panel)


def discover(
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="CSV, TSV, JSON, Parquet or .xlsx with columns clean, corrupted, answer, distractor, "
            "or with MIB's; or `example`.",
        ),
    ],
    out: Annotated[str | None, _option("Options", "DIR", "The folder for the results.")] = None,
    check: Annotated[
        bool, _option("Options", None, "Stop after the checks and the estimate.", "--check")
    ] = False,
    target: Annotated[
        float | None, _option("Circuit", "X", "The faithfulness to reach; by default 0.9.")
    ] = None,
    measure: Annotated[str | None, _option("Circuit", "NAME", "Of the target: hard or normalized.")] = None,
    size: Annotated[float | None, _option("Circuit", "N", "Token-level edges, in place of a target.")] = None,
    max_size: Annotated[
        float | None, _option("Circuit", "N", "The largest to try; by default half of all.")
    ] = None,
    method: Annotated[str, _option("Circuit", "NAME", f"{', '.join(METHODS)}.")] = "peap-ig",
    metric: Annotated[
        str | None, _option("Circuit", "NAME", "logit_diff, log_prob, prob_diff or kl.")
    ] = None,
    rank_by: Annotated[
        str | None,
        _option("Circuit", "NAME", "The metric that ranks the edges; by default, to suit the measure."),
    ] = None,
    reference: Annotated[str | None, _option("Circuit", "NAME", "corrupted, mean or zero.")] = None,
    refine: Annotated[
        bool, _option("Circuit", None, "Train smaller circuits too; slow.", "--refine")
    ] = False,
    refine_steps: Annotated[int | None, _option("Circuit", "N", "The steps of each refinement.")] = None,
    seed: Annotated[int, _option("Circuit", "N", "Deals the prompts, and draws the controls.")] = 0,
    model: Annotated[str, _option("Model", "NAME", "A name on the Hugging Face hub, or a folder.")] = MODEL,
    revision: Annotated[str | None, _option("Model", "NAME", "A branch, tag or commit on the hub.")] = None,
    device: Annotated[
        str | None, _option("Model", "NAME", "By default cuda where present, else cpu.")
    ] = None,
    dtype: Annotated[str | None, _option("Model", "NAME", "By default float32.")] = None,
    batch_size: Annotated[int | None, _option("Model", "N", "By default, as memory allows.")] = None,
    n: Annotated[int | None, _option("Prompts", "N", "Use only the first N prompts.")] = None,
    drop_unequal: Annotated[
        bool, _option("Prompts", None, "Leave out pairs of unequal length.", "--drop-unequal")
    ] = False,
    first_piece: Annotated[
        bool, _option("Prompts", None, "Measure the first token of a longer answer.", "--first-piece")
    ] = False,
    every_piece: Annotated[
        bool, _option("Prompts", None, "Measure every token of a longer answer.", "--every-piece")
    ] = False,
    encoding: Annotated[str | None, _option("Prompts", "NAME", "Of the file, such as cp1250.")] = None,
    exact: Annotated[
        bool, _option("Prompts", None, "Take the cells as typed, spaces and all.", "--exact")
    ] = False,
    counterfactual: Annotated[
        str | None, _option("Prompts", "NAME", "Of MIB's prompts, such as abc; by default MIB's own choice.")
    ] = None,
    chat: Annotated[bool, _option("Prompts", None, "Use the model's chat template.", "--chat")] = False,
    spans: Annotated[
        str | None,
        _option("Prompts", "SOURCE", "file, aligner, tokens or claude; by default the file's, else aligner."),
    ] = None,
    claude: Annotated[
        str | None, _option("Prompts", "NAME", "The Claude model that writes the spans.")
    ] = None,
    max_calls: Annotated[int | None, _option("Prompts", "N", "The most calls to Claude to pay for.")] = None,
) -> None:
    """Find a circuit for your own prompts, judge it, explain it, and write a report."""
    given = locals()
    from circuitbook.discovery import out_folder

    show_others = warnings.showwarning

    def show(message: Any, category: type[Warning], *place: Any) -> None:
        if issubclass(category, InputWarning):
            print(f"Warning: {for_command(str(message))}", file=sys.stderr)
        else:
            show_others(message, category, *place)

    try:
        settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
        if out:
            out_folder.check_folder(out, file)
        elif not check:
            raise InputError(
                "Name a folder for the results with --out DIR, or only check the file with --check."
            )
        with warnings.catch_warnings(action="always", category=InputWarning):
            warnings.showwarning = show  # type: ignore[assignment]
            _run(file, None if check else out, settings)
    except InputError as error:
        raise InputError(for_command(str(error))) from None


def _run(file: str, out: str | None, settings: Settings) -> None:
    _say(f"Checking {file} on {settings.model}")
    from circuitbook.discovery import job, result, summary

    plan, notes = job.prepare(file, settings)
    _say("", plan.examples.preview(), "", summary.spans(plan), summary.prompts(plan), plan.ability)
    _say(f"From a short trial, the rest takes {plan.estimate()} on {plan.model.device}.")
    if out is None:
        if settings.spans == "claude":
            from circuitbook.schema.claude import plan_schema

            _say(str(plan_schema(plan.model, plan.task, seed=settings.seed, design_on=plan.rows["score"])))
        _say("The checks passed. Run it without --check, and with --out DIR, to find the circuit.")
        return
    _say("")
    found = job.carry_out(plan, notes, _say)
    _say("", str(found), "", summary.comparison(found.results, found.comparison).to_string(), "")
    if found.explanation is not None:
        _say(found.explanation.summary, "")
    report, moved = result.write_folder(found, out)
    if moved:
        _say(f"Moved the earlier results, and any file in the way, to {moved}")
    _say(f"Open {report}")


def _say(*lines: str) -> None:
    print("\n".join(lines), flush=True)
