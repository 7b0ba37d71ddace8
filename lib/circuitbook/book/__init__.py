"""What the commands do with notebooks: run, sweep, store and publish them. Start at `site.py`."""
