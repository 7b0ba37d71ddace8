format: jb-book
root: book/index
parts:
  - caption: Foundations
    chapters:
      - file: notebooks/foundations/attention_and_patching
      - file: notebooks/foundations/how_gpt2_does_ioi
      - file: notebooks/foundations/edge_attribution
  - caption: Where a circuit acts (PEAP)
    chapters:
      - file: notebooks/peap/why_position_matters
      - file: notebooks/peap/schemas
      - file: notebooks/peap/faithfulness
      - file: notebooks/peap/winobias
      - file: notebooks/peap/authors_prompts
      - file: notebooks/peap/smaller_circuits
      - file: notebooks/peap/both_orders
  - caption: Without gradients (Fingerprints)
    chapters:
      - file: notebooks/fingerprints/reading
      - file: notebooks/fingerprints/benchmark
      - file: notebooks/fingerprints/steering
  - caption: The analyst's choices (CIRCUS)
    chapters:
      - file: notebooks/circus/attribution_graphs
      - file: notebooks/circus/consensus
      - file: notebooks/circus/gemma_graphs
      - file: notebooks/circus/causal_tests
  - caption: Training again (aliasing)
    chapters:
      - file: notebooks/aliasing/language
      - file: notebooks/aliasing/training
      - file: notebooks/aliasing/seeds
      - file: notebooks/aliasing/which_rule
  - caption: Synthesis
    chapters:
      - file: notebooks/synthesis/methods_compared
      - file: notebooks/synthesis/seeds_and_circuits
      - file: notebooks/synthesis/your_own_prompts
      - file: notebooks/synthesis/why_it_is_fast
      - file: book/conclusion
  - caption: The course
    chapters:
      - file: book/course
      - file: book/teaching
        sections:
          - file: book/teaching/quizzes
          - file: notebooks/course/capstone
  - caption: Appendix
    chapters:
      - file: book/scorecard
      - file: book/rerunning
      - file: book/glossary
      - file: book/references
  - caption: The library's manual
    chapters:
      - file: docs/discover
        sections:
          - file: docs/prompts
          - file: docs/claude
      - file: docs/library
        sections:
          - file: docs/models
          - file: docs/explain
          - file: docs/views
          - file: docs/explorables
          - file: docs/fingerprints
          - file: docs/tracing
          - file: docs/consensus
          - file: docs/aliasing
          - file: docs/formats
      - file: docs/commands
        sections:
          - file: docs/sweeps
          - file: docs/publishing
      - file: docs/architecture
        sections:
          - file: docs/adding-a-notebook
          - file: docs/adding-a-family
          - file: docs/measurements
          - file: docs/benchmarks
      - file: book/api
