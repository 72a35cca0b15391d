"""For torchrun. Each rank adds up the ranks, and then waits for SIGTERM to save."""

import signal
import sys
from pathlib import Path

import torch
import torch.distributed as distributed

distributed.init_process_group("gloo")
rank = distributed.get_rank()
total = torch.tensor([rank + 1])
distributed.all_reduce(total)


def save(*_):
    Path(f"checkpoint{rank}").write_text(str(total.item()))
    sys.exit(0)


signal.signal(signal.SIGTERM, save)
Path(f"up{rank}").touch()
signal.pause()
