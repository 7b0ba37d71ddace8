"""`report.html`: one page that needs no network, no other file and no knowledge of the book."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from circuitbook import views
from circuitbook.discovery import figures, resampling, summary
from circuitbook.discovery.plan import Plan
from circuitbook.discovery.saved import SavedDiscovery
from circuitbook.discovery.settings import for_command
from circuitbook.explanation.explanation import Explanation, paragraphs_as_html
from circuitbook.publishing.tables import to_html

TEMPLATE = Path(__file__).with_name("report.html.j2")
NODES, EDGES, FAILURES = 12, 20, 50
STAND_IN = "prompts.csv"  # in the command, for prompts that came as a DataFrame


def render(
    found: SavedDiscovery, plan: Plan, notes: Sequence[str], images: Mapping[str, bytes], out: str
) -> str:
    prompts, judged = found.per_prompt, (found.results, found.comparison)
    failures = prompts[~prompts["agrees"].fillna(True)].sort_values("kl", ascending=False, kind="stable")
    settings = replace(plan.settings, metric=found.results["metric"], rank_by=found.results["rank_by"])
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["table"] = lambda frame, digits=2: Markup(to_html(frame, digits))
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        name="a table of prompts" if plan.file is None else plan.task.name,
        results=found.results,
        headline=summary.headline(*judged),
        details=summary.details(*judged, found.curve),
        notes=[for_command(note) for note in notes],
        mechanism=found.explanation and _mechanism(found.explanation),
        prompts=summary.prompts(plan),
        ability=plan.ability,
        examples=_examples(plan, ["clean", "corrupted", "answer", "piece", "distractor"]),
        spans=_examples(plan, [f"span:{name}" for name in plan.task.spans]),
        span_source=summary.span_source(plan),
        positional=found.circuit.spans is not None,
        comparison=summary.comparison(*judged).replace(
            " to ", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}", regex=True
        ),
        grouped=found.results["groups_to_judge"] > 0,
        view=Markup(views.circuit(found.circuit, edges=30, task=plan.task)._repr_html_()),
        images={name: base64.b64encode(image).decode("ascii") for name, image in images.items()},
        alt=figures.ALT,
        resamples=resampling.RESAMPLES,
        edges=_strongest(found.edges),
        failures=_failures(failures.head(FAILURES)),
        dropped=pd.DataFrame(
            {"why": [*plan.dropped.values()][:FAILURES]}, [*plan.dropped][:FAILURES]
        ).rename_axis("row"),
        failed=len(failures),
        command=settings.command(plan.file or STAND_IN, out),
        stand_in=None if plan.file else STAND_IN,
        own_metric=callable(plan.settings.metric) or callable(plan.settings.rank_by),
    )


def _mechanism(explanation: Explanation) -> dict[str, object]:
    nodes = explanation.to_frame().dropna(axis="columns", how="all")
    nodes = nodes.loc[:, (nodes.notna() & (nodes != 0)).any()].rename(
        columns=lambda name: name.replace("_", " ")
    )
    return {
        "summary": explanation.summary,
        "coverage": explanation.coverage,
        "view": Markup(views.mechanism(explanation)._repr_html_()),
        "paragraphs": Markup(paragraphs_as_html(explanation)),
        "nodes": nodes.head(NODES),
        "other_nodes": nodes.iloc[NODES:],
    }


def _examples(plan: Plan, columns: list[str]) -> pd.DataFrame:
    task = plan.examples
    table = task.to_frame().filter(columns).rename(columns=lambda name: name.removeprefix("span:"))
    table.insert(0, "row", task.rows, allow_duplicates=True)
    return table.map(_short)


def _short(cell: object) -> object:
    """A set of answers can hold dozens of tokens."""
    return f"{', '.join(map(repr, cell[:3]))}{', …' * (len(cell) > 3)}" if isinstance(cell, list) else cell


def _strongest(edges: pd.DataFrame) -> pd.DataFrame:
    table = edges.head(EDGES).loc[:, :"sender"].drop(columns="sender")
    return table.map(lambda cell: ("yes" if cell else "no") if isinstance(cell, bool) else cell)


def _failures(rows: pd.DataFrame) -> pd.DataFrame:
    names = {
        "row": "row",
        "clean": "prompt",
        "answer": "answer",
        "full_top_token": "model's top token",
        "top_token": "circuit's",
        "full": "model's metric",
        "metric": "circuit's metric",
        "kl": "KL",
    }
    return rows[list(names)].rename(columns=names).map(_short)
