"""Find and judge circuits in transformer language models. `__init__.pyi` lists the public names."""

import lazy_loader

from circuitbook import errors as errors
from circuitbook.imports import collector_paused

__version__ = "0.1.0"

# Names are imported on first use, so that the command line starts without PyTorch.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = collector_paused()(_load)
