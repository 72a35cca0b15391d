- id: placement-checks-validate
  name: validate GPU placement scenarios
  description: Checks scenario files, and that Ray could place what they request, without starting Ray.
  entry: placement-checks validate
  # The project's own environment, which must be active: what a scenario means depends on the Ray that will run it.
  # `language: python` would install a second Ray and torch, gigabytes of them, and ask that Ray instead.
  language: system
  # The files that pytest collects in any folder. For a folder of scenarios with other names, override `files`.
  files: (?i)\.placement\.ya?ml$
  # One process for all files, since reading an RLlib config imports torch.
  require_serial: true
