description: After cap_memory_to_share(), the same PPO stays within its 0.3, context included.
gpus: [{model: GTX 1650, memory: 4GiB}]
tune:
  run: PPO
  stop: {training_iteration: 1}
  config:
    env: ../code/corridor.py:Corridor
    callbacks: workspace.py:CappedWorkspace
    num_gpus_per_learner: 0.3
    num_env_runners: 0
    train_batch_size_per_learner: 64
    minibatch_size: 64
    num_epochs: 1
expect:
  memory_within_share: true
