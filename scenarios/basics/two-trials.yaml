description: Two whole-GPU trials get a device each.
gpus: 2
tune:
  run: hold_gpu
  resources_per_trial: {cpu: 1, gpu: 1}
  config:
    lr: {grid_search: [1e-4, 1e-3]}
expect:
  distinct_devices: true
  concurrent_trials: 2
