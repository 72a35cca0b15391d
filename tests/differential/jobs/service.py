"""With `deploy` it leaves a detached service on the cluster that `ray.init()` finds. With `ask` it uses that."""

import sys

import light_work
import ray


@ray.remote(num_cpus=0)
class Service:
    def answer(self):
        return ray.get(ray.remote(num_cpus=0)(lambda: 42).remote())


ray.cloudpickle.register_pickle_by_value(light_work)
ray.init(*sys.argv[2:], namespace="service", log_to_driver=False)
if sys.argv[1] == "deploy":
    ray.get(ray.remote(num_gpus=1, max_calls=1)(light_work.open_context).remote())
    print(ray.get(Service.options(name="service", lifetime="detached").remote().answer.remote()))
else:
    service = ray.get_actor("service")
    print(ray.get(service.answer.remote(), timeout=45))
    ray.kill(service)
