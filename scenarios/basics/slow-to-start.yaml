description: A trial prepares its data while it holds a GPU, and then trains for only a moment.
gpus: 1
tune:
  run: wasteful.py:prepare_and_then_train
  resources_per_trial: {cpu: 1, gpu: 1}
expect:
  max_idle: 5s
  min_busy: 50%
reproduces: [max_idle, min_busy]
