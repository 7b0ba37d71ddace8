# The notebook's own setting, on more seeds.
#   circuitbook record synthesis/seeds_and_circuits --params seeds_and_circuits_two_heads --as seeds_and_circuits_two_heads --replace
synthesis/seeds_and_circuits:
  recorded: None
  checkpoints: _build/checkpoints
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
