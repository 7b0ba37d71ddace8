"""An explanation as a figure whose boxes open."""

from typing import TYPE_CHECKING, Any

from circuitbook.errors import InputError
from circuitbook.views.drawing import counted
from circuitbook.views.embedding import View
from circuitbook.views.mechanism_picture import colour_of, mechanism_picture
from circuitbook.views.svg import dark_rules

if TYPE_CHECKING:
    from circuitbook.explanation.explanation import Explanation, Node

MEANINGS = {
    "grey": "Grey boxes work on one word in place.",
    "green": "Green boxes pass information on to later ones.",
    "blue": "Blue boxes push the prediction towards the answer.",
    "orange": "Orange boxes push it away from the answer.",
}


def mechanism(explanation: "Explanation", *, title: str | None = None) -> View:
    """The main groups of `cb.explain` as boxes over one prompt. Choosing a box shows its heads."""
    if not hasattr(explanation, "measured"):
        raise InputError(
            f"Expected an explanation, not a {type(explanation).__name__}. "
            "Make one with cb.explain(model, task, circuit)."
        )
    groups = [
        {
            "name": group.name,
            "paragraph": group.paragraph,
            "rows": [_cells(node) for node in explanation.measured.nodes if node.group == group.name],
        }
        for group in explanation.measured.groups
    ]
    drawn = sum(group.main for group in explanation.measured.groups)
    colours = {colour_of(group) for group in explanation.measured.groups if group.main}
    return View(
        summary=f"a mechanism of {counted(drawn, 'group')}",
        title=title,
        data={
            "figure": mechanism_picture(explanation, None).svg(),
            "dark": dark_rules('[data-theme="dark"]'),
            "columns": ["node", "effect", "needed", "direct", "looks at"],
            "groups": groups,
            "colours": [meaning for name, meaning in MEANINGS.items() if name in colours],
        },
        assets=("mechanism.css", "mechanism.js"),
        picture=lambda: mechanism_picture(explanation, title).svg(),
    )


def _cells(node: "Node") -> list[Any]:
    looks = "" if node.attention is None else f"{node.attends_to} ({node.attention:.0%})"
    return [node.node, *(f"{value:z.2f}" for value in (node.effect, node.needed, node.direct)), looks]
