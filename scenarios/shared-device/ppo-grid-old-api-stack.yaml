description: The same grid with num_gpus, as it was reported, on the API stack that reads that key.
gpus: 2
timeout: 10m
tune:
  run: PPO
  stop: {training_iteration: 1}
  config:
    env: ../code/corridor.py:Corridor
    callbacks: side_by_side.py:WaitForTheOtherTrial
    enable_rl_module_and_learner: false
    enable_env_runner_and_connector_v2: false
    lr: {grid_search: [1e-4, 1e-3]}
    num_gpus: 1
    num_env_runners: 2
    train_batch_size: 128
    minibatch_size: 64
    num_epochs: 1
expect:
  distinct_devices: true
  concurrent_trials: 2
