# The first 20 seeds of the aliasing chapter's default setting.
#   circuitbook record synthesis/seeds_and_circuits --params seeds_and_circuits_one_head --as seeds_and_circuits_one_head --replace
synthesis/seeds_and_circuits:
  recorded: None
  checkpoints: _build/checkpoints
  heads: 1
  steps: 1000
  seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19]
