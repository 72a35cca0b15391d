"""The environment of the RLlib scenarios."""

import gymnasium
import numpy as np

LENGTH = 6


class Corridor(gymnasium.Env):
    """Step left or right until the far end is reached. Every step costs a little."""

    def __init__(self, config=None):
        self.action_space = gymnasium.spaces.Discrete(2)
        self.observation_space = gymnasium.spaces.Box(0, 1, shape=(1,), dtype=np.float32)
        self.cell = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.observe(), {}

    def step(self, action):
        self.cell = max(0, self.cell + (1 if action else -1))
        has_arrived = self.cell == LENGTH
        return self.observe(), 1.0 if has_arrived else -0.05, has_arrived, False, {}

    def observe(self):
        return np.array([self.cell / LENGTH], dtype=np.float32)
