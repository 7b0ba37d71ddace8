# The recorded run of synthesis/methods_compared, in book/results. On one core it takes about nine minutes:
#   circuitbook record synthesis/methods_compared --params methods_recorded --as methods_compared --replace
synthesis/methods_compared:
  recorded: None
  seed: 1 # other prompts than those on which the notebook's measures were settled
  n: 128
  refined: [0.0015]
  steps: 300
