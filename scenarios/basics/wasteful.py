"""Trainables that waste a GPU without raising an error."""

import subprocess
import sys
import time

SERVER = """
import os, signal
if os.fork():
    os._exit(0)
import torch
model = torch.nn.Linear(8, 8).to("cuda")
print("ready", flush=True)
signal.pause()
"""


def stay_on_the_cpu(config):
    print("loss:", 1 / sum(range(1000)))


def prepare_and_then_train(config):
    import torch

    time.sleep(6)  # stands for reading and tokenising a data set
    torch.ones(8, device="cuda").add_(1)
    return {"loss": 0.0}


def leave_a_server_running(config):
    server = subprocess.Popen([sys.executable, "-c", SERVER], stdout=subprocess.PIPE, start_new_session=True)
    server.stdout.readline()
    return {"loss": 0.0}
