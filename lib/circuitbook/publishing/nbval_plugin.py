"""The released Makefile loads this name."""

pytest_plugins = ["circuitbook.book.nbval_plugin"]
