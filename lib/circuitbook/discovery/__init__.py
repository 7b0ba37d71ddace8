"""From a file of prompts to a judged circuit and its report. `job.py` has the steps in order."""
