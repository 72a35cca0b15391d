"""The code that runs in the processes which drive Ray. The keeper starts them.

- `driver` is the program that runs any workload other than a script.
- `companion` is the program that prepares a cluster for a script to join.
- `script` and `lookout` are hooks inside the processes of a user's script.
- `function` is the script that calls a function for `observe_function`.

The keeper is the process that supervises a run.
"""
