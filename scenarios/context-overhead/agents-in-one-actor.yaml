description: The same eight agents in one actor share a context, and together fit the eighth that each had before.
gpus: [{model: V100, context: 1085MiB}]
actors:
  team: {run: agents.py:Team, config: {agents: 8}, method: act, num_gpus: 1/8}
expect:
  memory_within_share: true
  max_memory: 1.5GiB
