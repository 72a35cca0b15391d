"""Asks Ray's state API, which the dashboard serves."""

import light_work
import ray
from ray.util.state import list_nodes

ray.cloudpickle.register_pickle_by_value(light_work)
ray.init(num_cpus=1, dashboard_port=0, log_to_driver=False)
ray.get(ray.remote(num_gpus=1)(light_work.open_context).remote())
print("nodes:", len(list_nodes(ray.get_runtime_context().gcs_address)))
