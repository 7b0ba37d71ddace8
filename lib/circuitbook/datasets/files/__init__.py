"""Prompt files, however they were saved. Start at `prompt_file.py`."""
