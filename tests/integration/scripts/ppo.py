"""PPO under `Tuner`. With `fault`, it asks for its GPU with the key that this API stack ignores."""

import os
import sys

from ray import tune
from ray.rllib.algorithms.ppo import PPOConfig

config = PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0)
config.training(train_batch_size=64, minibatch_size=64, num_epochs=1)
config = config.resources(num_gpus=1) if sys.argv[2] == "fault" else config.learners(num_gpus_per_learner=1)
settings = tune.RunConfig(stop={"training_iteration": 1}, storage_path=os.path.abspath("results"), verbose=0)
assert not tune.Tuner("PPO", param_space=config, run_config=settings).fit().errors
