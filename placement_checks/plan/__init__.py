"""Works out what a workload will ask of Ray, and whether that can be placed, before anything starts.

Ray lets a request that it can never meet wait for ever. With a plan, a run refuses it at once and says why. The plan
also gives the CPUs that a scenario's Ray needs, and the figures that `placement-checks validate` prints.

- `model` has the types: a `Request` of `Demand`s goes in, and a `Plan` comes out.
- `preflight` is the way in. It works out the Ray nodes that a scenario will get, and plans the request on them.
- `planner` plans one set of demands, and `stages` plans work that comes and goes in steps.
- `packing` decides whether bundles fit on nodes, and `mixes` finds the most trials or actors that fit at once.
- `shortages` puts into words why something does not fit.
- `demands` and `by_config` find the demands of a search, where RLlib or a function of the user's decides them.
- `rllib` reads the requests for GPUs in one RLlib config, with those that RLlib ignores.
"""
