description: >
  accelerator_type picks a node, which Ray labels by its first card. Two actors ask for the machine's only RTX 3090,
  and Ray starts both.
gpus: [RTX 3090, GTX 1080 Ti]
actors:
  heavy: {run: models.py:on_own_gpu, num_gpus: 1, count: 2, accelerator_type: GeForce-RTX-3090}
expect:
  on_device: {heavy: {model: RTX 3090}}
reproduces: [on_device]
