"""The layout of exercises that `docs/adding-a-notebook.md` asks for."""

import re
from collections import Counter

from circuitbook.book.exercise_cells import SOLUTION, STUB

KINDS = ("Predict", "Implement", "Change and explain")
_HEADING = re.compile(r"^\*\*\d+\. (.+?)\*\*( \((?:easy|medium|hard), \d+ minutes\))?", re.M)
_FOLDED = re.compile(r"<details><summary>Solution.*?</summary>\n\n.*</details>", re.S)


def layout_faults(cells):
    """Where a notebook's exercises depart from the convention."""
    faults, exercises, inside = [], [], False
    for number, cell in enumerate(cells, 1):
        text, tags, prose = (
            "".join(cell["source"]),
            cell["metadata"].get("tags", []),
            cell["cell_type"] == "markdown",
        )
        if prose and SOLUTION in tags and not _FOLDED.fullmatch(text.strip()):
            faults.append(f"cell {number} must be one <details><summary>Solution</summary> and no more")
        if SOLUTION not in tags and re.search(r"<summary>\W*Solution|^\s*@\w+\.solution\b", text, re.M):
            faults.append(f"cell {number} holds a solution, but lacks the tag `{SOLUTION}`")
        if prose and SOLUTION not in tags:
            _, heading, after = text.rpartition("## Exercises")
            inside = inside or bool(heading)
            # Before that heading, a bold number can also start a step of an argument.
            for kind, effort in (each for each in _HEADING.findall(after) if inside or each[0] in KINDS):
                exercises.append((kind, Counter()))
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
