description: A PPO grid of two gets a GPU a trial, and its env runners stay off both.
gpus: 2
timeout: 10m
tune:
  run: PPO
  stop: {training_iteration: 1}
  config:
    env: ../code/corridor.py:Corridor
    callbacks: side_by_side.py:WaitForTheOtherTrial
    lr: {grid_search: [1e-4, 1e-3]}
    num_gpus_per_learner: 1
    num_env_runners: 2
    train_batch_size_per_learner: 128
    minibatch_size: 64
    num_epochs: 1
expect:
  distinct_devices: true
  concurrent_trials: 2
