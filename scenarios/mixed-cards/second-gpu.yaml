description: An actor that picks the second card by its index gets "invalid device ordinal".
gpus: [RTX 3090, GTX 1080 Ti]
actors:
  light: {run: models.py:on_second_gpu, num_gpus: 1/4}
reproduces: [completed]
