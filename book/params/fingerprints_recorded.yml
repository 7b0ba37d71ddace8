# The recorded runs of the Fingerprints chapter, in book/results.
# On one core each takes about half an hour:
#   circuitbook record fingerprints/benchmark --params fingerprints_recorded --as fingerprints_gpt2 --replace
#   circuitbook record fingerprints/benchmark --params fingerprints_recorded --as fingerprints_smollm2 --replace \
#       -p model HuggingFaceTB/SmolLM2-135M-Instruct -p n 64
#   circuitbook record fingerprints/steering --params fingerprints_recorded --as fingerprints_steering --replace
all:
  recorded: None
  seed: 1 # unused while the methods and the rules were settled
fingerprints/benchmark:
  n: 192
fingerprints/steering:
  n: 128
  tuning: 8
  questions: 24
  judge: facebook/bart-large-mnli
