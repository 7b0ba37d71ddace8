"""Where a task comes from: a built-in generator, or a file of the user's. Start at `load_task.py`."""
