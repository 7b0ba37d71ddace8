"""How exercises are laid out in a notebook's cells. `docs/adding-a-notebook.md` has the convention."""

import re
from collections import Counter
from typing import Any

from circuitbook.publishing.exercises import outcome

STUB, SOLUTION = "exercise", "solution"
KINDS = ("Predict", "Implement", "Change and explain")
_HEADING = re.compile(r"^\*\*\d+\. (.+?)\*\*( \((?:easy|medium|hard), \d+ minutes\))?", re.M)
_FOLDED = re.compile(r"<details><summary>Solution.*?</summary>\n\n.*</details>", re.S)
_FOLDS = {
    "jupyter": {"source_hidden": True, "outputs_hidden": True},
    "cellView": "form",  # Colab
    "mystnb": {"code_prompt_show": "Solution", "code_prompt_hide": "Solution"},
}


def fold_solutions(cells: list[Any]) -> None:
    """Give each solution in code the marks by which the site, Jupyter and Colab fold it."""
    for cell in cells:
        if cell["cell_type"] == "code" and SOLUTION in _tags(cell):
            cell["metadata"].update(_FOLDS, tags=list(dict.fromkeys([*_tags(cell), "hide-cell"])))


def unproven(cells: list[Any]) -> list[str]:
    """What a run did not show: that each stub fails its check, and that each solution passes it."""
    faults, has_solutions = [], any(SOLUTION in _tags(cell) for cell in cells)  # a student's copy has none
    for start in (i for i, cell in enumerate(cells) if STUB in _tags(cell)):
        end = next((i for i in range(start + 1, len(cells)) if STUB in _tags(cells[i])), len(cells))
        seen = {outcome(output) for cell in cells[start:end] for output in cell.get("outputs", [])}
        if "passes" in seen:
            faults.append(f"the stub in cell {start + 1} passes its check")
        elif "fails" not in seen:
            faults.append(f"the stub in cell {start + 1} is not checked")
        if "solved" not in seen and has_solutions:
            faults.append(f"the stub in cell {start + 1} has no solution that was checked")
    return faults


def layout_faults(cells: list[Any]) -> list[str]:
    """Where a notebook's exercises depart from the convention."""
    faults, exercises, inside = [], [], False
    for number, cell in enumerate(cells, 1):
        text, tags, prose = "".join(cell["source"]), _tags(cell), cell["cell_type"] == "markdown"
        if prose and SOLUTION in tags and not _FOLDED.fullmatch(text.strip()):
            faults.append(f"cell {number} must be one <details><summary>Solution</summary> and no more")
        if SOLUTION not in tags and re.search(r"<summary>\W*Solution|^\s*@\w+\.solution\b", text, re.M):
            faults.append(f"cell {number} holds a solution, but lacks the tag `{SOLUTION}`")
        if prose and SOLUTION not in tags:
            _, heading, after = text.rpartition("## Exercises")
            inside = inside or bool(heading)
            for kind, effort in _HEADING.findall(after) if inside else []:
                exercises.append((kind, Counter[str]()))
                if kind not in KINDS or not effort:
                    faults.append(
                        f"cell {number}: start an exercise as in `**1. Predict** (easy, 5 minutes).`"
                    )
        elif exercises:
            exercises[-1][1].update(tag if prose else f"{tag} in code" for tag in tags)
    for number, (kind, parts) in enumerate(exercises, 1):
        if kind == "Implement" and not (parts[f"{STUB} in code"] and parts[f"{SOLUTION} in code"]):
            faults.append(f"exercise {number} needs code cells tagged `{STUB}` and `{SOLUTION}`")
        elif not (parts[SOLUTION] or parts[f"{SOLUTION} in code"]):
            faults.append(f"exercise {number} has no cell tagged `{SOLUTION}`")
    kinds = {kind for kind, _ in exercises}
    return faults + [f"no exercise is of the kind {kind}" for kind in KINDS if kind not in kinds]


def _tags(cell: Any) -> list[str]:
    return cell["metadata"].get("tags", [])
