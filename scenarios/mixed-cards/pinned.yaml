description: With pin, the heavy actor has the RTX 3090 to itself and the light ones share the GTX 1080 Ti.
gpus: [RTX 3090, GTX 1080 Ti]
actors:
  # The light ones come first, so without their pin Ray would give them the RTX 3090.
  light: {run: models.py:on_own_gpu, num_gpus: 1/2, count: 2, pin: {model: GTX 1080 Ti}}
  heavy: {run: models.py:on_own_gpu, num_gpus: 1, pin: {model: RTX 3090}}
expect:
  on_device: {heavy: {model: RTX 3090}, light: {model: GTX 1080 Ti}}
  together: [light]
  apart: [heavy, light]
