"""What the site's pages show of the notebooks and the library. `extension.py` hands it to Sphinx."""
