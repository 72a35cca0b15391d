description: Eight tiny agents share a V100 as actors, and each pays about 1 GiB for a CUDA context of its own.
gpus: [{model: V100, context: 1085MiB}]
actors:
  agent: {run: agents.py:Agent, method: act, num_gpus: 1/8, count: 8}
expect:
  max_context_overhead: 128MiB
reproduces: [max_context_overhead]
