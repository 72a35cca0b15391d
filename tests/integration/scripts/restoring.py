"""A trial that fails, fails again when it is resumed, and ends well when it is restarted. Another never has a turn."""

import ctypes
import sys
from pathlib import Path

import ray
from ray import tune

BOARD = Path(sys.argv[1])


def train(config):
    cuda = ctypes.CDLL("libcuda.so.1")
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0) == 0
    assert (BOARD / "mended").exists()


ray.init(num_cpus=2)
trainable = tune.with_resources(train, {"gpu": 1})
# The first failure stops the second trial, which waits for the only GPU.
run_config = tune.RunConfig("e", str(BOARD), failure_config=tune.FailureConfig(fail_fast=True), verbose=0)
tune.Tuner(trainable, tune_config=tune.TuneConfig(num_samples=2), run_config=run_config).fit()
tune.Tuner.restore(str(BOARD / "e"), trainable, resume_errored=True).fit()
(BOARD / "mended").touch()
tune.Tuner.restore(str(BOARD / "e"), trainable, restart_errored=True).fit()
