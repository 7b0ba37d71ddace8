"""`report.html`: one page that needs no network, no other file and no knowledge of the book."""

import base64
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from circuitbook import views
from circuitbook.discovery import figures, stability, wording
from circuitbook.explanation.explanation import Explanation
from circuitbook.publishing.tables import to_html

if TYPE_CHECKING:
    from circuitbook.discovery.result import Discovery

TEMPLATE = Path(__file__).with_name("report.html.j2")
NODES, EDGES, FAILURES = 12, 20, 50
STAND_IN = "prompts.csv"  # in the command, for prompts that came as a DataFrame


def render(found: "Discovery", images: Mapping[str, bytes], out: str) -> str:
    plan, prompts = found._plan, found.per_prompt
    failures = prompts[~prompts["agrees"].fillna(True)].sort_values("kl", ascending=False, kind="stable")
    settings = replace(plan.settings, metric=found.results["metric"], rank_by=found.results["rank_by"])
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["table"] = lambda frame, digits=2: Markup(to_html(frame, digits))
    return environment.from_string(TEMPLATE.read_text("utf-8")).render(
        name="a table of prompts" if plan.file is None else plan.task.name,
        results=found.results,
        headline=wording.headline(found),
        details=wording.details(found),
        notes=[wording.for_command(note) for note in found.notes],
        mechanism=found.explanation and _mechanism(found.explanation),
        prompts=wording.prompts(plan),
        ability=plan.ability,
        examples=_examples(found, ["clean", "corrupted", "answer", "piece", "distractor"]),
        spans=_examples(found, [f"span:{name}" for name in plan.task.spans]),
        span_source=wording.spans(plan).partition(":")[0],
        positional=found.circuit.spans is not None,
        comparison=wording.comparison(found).replace(
            " to ", "\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}", regex=True
        ),
        grouped=found.results["groups_to_judge"] > 0,
        view=Markup(views.circuit(found.circuit, edges=30, task=plan.task)._repr_html_()),
        images={name: base64.b64encode(image).decode("ascii") for name, image in images.items()},
        alt=figures.ALT,
        resamples=stability.RESAMPLES,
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
        "paragraphs": Markup(explanation._paragraphs_as_html()),
        "nodes": nodes.head(NODES),
        "other_nodes": nodes.iloc[NODES:],
    }


def _examples(found: "Discovery", columns: list[str]) -> pd.DataFrame:
    task = found._plan.examples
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
