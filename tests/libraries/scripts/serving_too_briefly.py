"""Serve is shut down while one replica still loads its model. The other is ready, and left its model on the CPU."""

import time
from pathlib import Path

from ray import serve

HALF_A_GPU = {"num_gpus": 0.5, "num_cpus": 0}


@serve.deployment(ray_actor_options=HALF_A_GPU)
class Ready:
    def __call__(self):
        return "ready"


@serve.deployment(ray_actor_options=HALF_A_GPU, graceful_shutdown_timeout_s=1)
class Loading:
    def __init__(self, marker):
        marker.touch()
        while True:
            time.sleep(0.05)


began = Path("began").absolute()
serve.run(Ready.bind(), name="ready", route_prefix=None)
loading = serve.RunTarget(Loading.bind(began), name="loading", route_prefix=None)
serve.run_many([loading], wait_for_applications_running=False)
while not began.exists():
    time.sleep(0.05)
serve.shutdown()
