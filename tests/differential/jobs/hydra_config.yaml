rate: 0.1
hydra:
  sweep: {dir: sweep}
  job: {chdir: true}
  job_logging: {formatters: {simple: {format: "%(message)s"}}}
  hydra_logging: {formatters: {simple: {format: "%(message)s"}}}
