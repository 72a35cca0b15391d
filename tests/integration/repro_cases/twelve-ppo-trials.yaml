description: One variable among many settings puts every trial on the first card.
gpus: 2
timeout: 15m
env: {OMP_NUM_THREADS: 1, PYTHONHASHSEED: 7}
runtime_env:
  env_vars: {CUDA_VISIBLE_DEVICES: "0", MKL_NUM_THREADS: 1, RAY_DEDUP_LOGS: 0}
tune:
  run: PPO
  stop: {training_iteration: 1}
  config:
    env: CartPole-v1
    lr: {grid_search: [1e-4, 3e-4, 1e-3]}
    gamma: {grid_search: [0.9, 0.99]}
    clip_param: {grid_search: [0.2, 0.3]}
    num_env_runners: 0
    train_batch_size: 64
    minibatch_size: 64
    num_epochs: 1
    num_gpus_per_learner: 1
