description: Ray assigns a card to each trial but is told to set no mask, so both take the first.
gpus: 2
env: {RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES: "1"}
tune:
  run: hold_gpu
  resources_per_trial: {cpu: 1, gpu: 1}
  num_samples: 2
reproduces: [distinct_devices, uses_assigned_device]
