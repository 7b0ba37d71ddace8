# The recorded run of circus/causal_tests, in book/results. On one core it takes about half an hour:
#   circuitbook record circus/causal_tests --params circus_causal_recorded --as circus_causal_tests --replace
circus/causal_tests:
  recorded: None
  seed: 1 # other prompts than the book's own run has
  pairs: 32
  n: 384
  sizes: [2500, 8000]
  taus: [1.0, 0.5]
