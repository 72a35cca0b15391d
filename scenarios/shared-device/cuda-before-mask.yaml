description: A setup hook starts CUDA early. Assignments and masks are right, yet both trials are on the first card.
gpus: 2
exclusive: true  # the trials go where their masks do not say
runtime_env:
  worker_process_setup_hook: setup_hook.announce
tune:
  run: hold_gpu
  resources_per_trial: {cpu: 1, gpu: 1}
  num_samples: 2
reproduces: [distinct_devices, uses_assigned_device]
