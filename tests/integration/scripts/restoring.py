"""A trial that fails, fails again when it is resumed, and ends well when it is restarted. Of two more, one runs."""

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
    return {"loss": 0}


class AfterOneResult(tune.Stopper):
    has_result = False

    def __call__(self, trial_id, result):
        self.has_result = True
        return True

    def stop_all(self):
        return self.has_result


ray.init(num_cpus=2)
trainable = tune.with_resources(train, {"gpu": 1})
tune.Tuner(trainable, run_config=tune.RunConfig("e", str(BOARD), verbose=0)).fit()
tune.Tuner.restore(str(BOARD / "e"), trainable, resume_errored=True).fit()
(BOARD / "mended").touch()
tune.Tuner.restore(str(BOARD / "e"), trainable, restart_errored=True).fit()
tune.run(trainable, num_samples=2, stop=AfterOneResult(), storage_path=str(BOARD), verbose=0)
