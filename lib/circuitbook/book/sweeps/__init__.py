"""`circuitbook sweep`: one notebook over a grid of parameters. Start reading at sweep.py."""
