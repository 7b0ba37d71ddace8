"""Models that a mirror of the hub may lack. A test that needs one skips without it."""

import pytest

from circuitbook import InputError
from circuitbook.book.downloads import fetch


def smollm2():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        fetch(name)
    except InputError as error:
        pytest.skip(f"needs an optional model. {error}")
    return name
