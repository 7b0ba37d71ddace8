"""A task as the engine runs it: batches that fit the memory, each with its clean and reference runs."""
