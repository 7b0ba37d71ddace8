"""From a file of prompts to a judged circuit and its report. `job.py` has the steps in order."""

from pathlib import Path

EXAMPLE = Path(__file__).with_name("example.csv")
