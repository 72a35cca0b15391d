description: A trial leaves a daemon on its card, which Ray then counts as free.
gpus: 1
tune:
  run: wasteful.py:leave_a_server_running
  resources_per_trial: {cpu: 1, gpu: 1}
reproduces: [released]
