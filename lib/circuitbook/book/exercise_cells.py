"""How exercises are laid out in a notebook's cells. `docs/adding-a-notebook.md` has the convention."""

from typing import Any

from circuitbook.book.notebook_files import tagged
from circuitbook.publishing.exercises import outcome

STUB, SOLUTION = "exercise", "solution"
_FOLDS = {
    "jupyter": {"source_hidden": True, "outputs_hidden": True},
    "cellView": "form",  # Colab
    "mystnb": {"code_prompt_show": "Solution", "code_prompt_hide": "Solution"},
}


def fold_solutions(cells: list[Any]) -> None:
    """Give each solution in code the marks by which the site, Jupyter and Colab fold it."""
    for cell in cells:
        if cell["cell_type"] == "code" and tagged(cell, SOLUTION):
            cell["metadata"].update(
                _FOLDS, tags=list(dict.fromkeys([*cell["metadata"]["tags"], "hide-cell"]))
            )


def unproven(cells: list[Any]) -> list[str]:
    """What a run did not show: that each stub fails its check, and that each solution passes it."""
    faults, has_solutions = [], any(tagged(cell, SOLUTION) for cell in cells)  # a student's copy has none
    for start in (i for i, cell in enumerate(cells) if tagged(cell, STUB)):
        end = next((i for i in range(start + 1, len(cells)) if tagged(cells[i], STUB)), len(cells))
        seen = {outcome(output) for cell in cells[start:end] for output in cell.get("outputs", [])}
        if "passes" in seen:
            faults.append(f"the stub in cell {start + 1} passes its check")
        elif "fails" not in seen:
            faults.append(f"the stub in cell {start + 1} is not checked")
        if "solved" not in seen and has_solutions:
            faults.append(f"the stub in cell {start + 1} has no solution that was checked")
    return faults
