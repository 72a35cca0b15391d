"""Well-behaved trainables that Tune reuses, stops, pauses and retries."""

import itertools
import os
import signal
from pathlib import Path

import board
import torch
from ray import tune


class Climber(tune.Trainable):
    def setup(self, config):
        self.height = torch.zeros(1, device="cuda")
        board.note("configs", config)
        board.meet(2)

    def step(self):
        self.height = self.height + self.config["pace"]  # in place, it would leave no trace in a reused process
        return {"height": self.height.item()}

    def reset_config(self, new_config):
        board.note("configs", new_config)
        return True

    def save_checkpoint(self, folder):
        torch.save(self.height, Path(folder, "height.pt"))

    def load_checkpoint(self, folder):
        self.height = torch.load(Path(folder, "height.pt"), map_location="cuda")


def climb(config):
    height = torch.zeros(1, device="cuda")
    board.meet(2)
    for step in itertools.count(1):
        height += config["pace"]
        board.note(f"steps at {config['pace']}", step)
        tune.report({"height": height.item()})


class Unlucky(tune.Trainable):
    def setup(self, config):
        self.weights = torch.zeros(8, device="cuda")
        self._suffer("dies in set-up once")
        if config["fate"] == "never sets up":
            raise FileNotFoundError("no data set")

    def step(self):
        self._suffer("raises once")
        return {"done": True}

    def _suffer(self, fate):
        if self.config["fate"] == fate and board.is_first_time(fate):
            if fate == "dies in set-up once":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ArithmeticError("the loss is NaN")
