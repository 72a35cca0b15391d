"""Only trials that run at the same time can be shown to be on different devices."""

from meeting import meet
from ray.rllib.callbacks.callbacks import RLlibCallback


class WaitForTheOtherTrial(RLlibCallback):
    def on_algorithm_init(self, **_):
        meet(2)
