description: RLlib's default API stack ignores num_gpus, so PPO trains on the CPU without a word.
gpus: 1
tune:
  run: PPO
  stop: {training_iteration: 1}
  config:
    env: ../code/corridor.py:Corridor
    num_gpus: 1
    num_env_runners: 0
    train_batch_size_per_learner: 64
    minibatch_size: 64
    num_epochs: 1
reproduces: [request_honoured]
