description: IMPALA reserves no GPU for its env runner, which sees the card all the same and puts its env's network there.
gpus: 1
tune:
  run: IMPALA
  stop: {num_env_steps_trained: 64}
  config:
    env: ../code/encoded_corridor.py:EncodedCorridor
    enable_rl_module_and_learner: false
    enable_env_runner_and_connector_v2: false
    num_gpus: 0.01
    num_env_runners: 1
    num_gpus_per_env_runner: 0
    rollout_fragment_length: 32
    train_batch_size: 64
    min_time_s_per_iteration: 0
# Before 2.56, Ray hid the GPUs from a worker that reserved none.
reproduces: {checks: [no_unreserved_use], ray: ">=2.56"}
