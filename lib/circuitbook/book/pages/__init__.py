"""What the site's pages show of the notebooks (`extension.py`) and of the library (`api.py`)."""
