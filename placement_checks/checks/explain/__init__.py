"""Explains what the checks find: why it happened, what to do about it, and which line of source did it.

- `causes` says what a cause is, and keeps all of them.
- `displacement` diagnoses a process that is on the wrong card, and `errors` an error that work raised.
- `setting` gathers the circumstances that decide which remedy can work, and `remedies` words the usual steps for them.
- `declaring` words the `borrows` line that a remedy offers.
- `blame` finds the lines of source, and `exhaustion` who held a card when its memory ran out.
- `origins` finds the worker from which a script's exception came.
- `trying` tries a remedy that asks for GPUs against what the cluster has room for.
- `waiting` lists the waits in Ray's books. `wait_reasons` says what each reason means, and `wait_words` words a wait,
  with the help of `claimants` (names), `impossible` (what can never fit) and `uncounted` (GPUs that Ray has missed).
"""
