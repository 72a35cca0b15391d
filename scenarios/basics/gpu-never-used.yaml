description: A trial reserves a GPU and computes on the CPU.
gpus: 1
tune:
  run: wasteful.py:stay_on_the_cpu
  resources_per_trial: {cpu: 1, gpu: 1}
reproduces: [reserved_gpus_used]
