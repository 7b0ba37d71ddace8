"""The released notebooks import this name."""

from circuitbook.batching.memory import *  # noqa: F403
