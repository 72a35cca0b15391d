description: Three bundles of 0.6 add up to less than two GPUs, but no two fit on one. Tune alone would wait for ever.
gpus: 2
tune:
  run: hold_gpu
  resources_per_trial: [{CPU: 1, GPU: 0.6}, {GPU: 0.6}, {GPU: 0.6}]
reproduces: [scheduled]
