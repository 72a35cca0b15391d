"""What an `actors:` scenario can name, beside a plain class and a function."""

import board
import ray
from children import touch


@ray.remote(num_gpus=0.5)
class Decorated:
    def __init__(self, config):
        self.config = config

    def load(self):
        board.note("configs", self.config)
        touch()


class Broken:
    def __init__(self):
        raise KeyError("weights")
