"""Running circuits, judging them, and patching exactly. Start at `runner.py`."""
