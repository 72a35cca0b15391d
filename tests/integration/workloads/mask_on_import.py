"""A training file that picks its card at the top, so that the driver does so too."""

import os

import board
from children import touch

os.environ["CUDA_VISIBLE_DEVICES"] = "0"


def train(config):
    touch()
    board.meet(2)
