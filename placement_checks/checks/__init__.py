"""Judges the evidence of a run. Everything here is a pure function of that evidence, and needs neither Ray nor a GPU.

`judge` is the way in. It runs each check on the run's `Attribution`, which says whose every GPU context is, and returns
a `result.Result`.

The checks:

- `built_in/` has the built-in checks, `catalogue` their declarations, and `custom` the user's own.
- `findings` makes what a check hands back, `rows` the table in a finding, and `wording` the phrases in its message.
- `doubts` finds what could have hidden a fault, so that missing evidence never passes.
- `stalls` finds work that Ray leaves waiting beside free GPUs, and `crashes` describes failed scripts.
- `harmless` recognises correct habits that look like faults, and `unmodelled` failures that the simulator caused.
- `lending` works out which use of other workers' cards `borrows` allows.
- `account` draws up the account of GPU time, which two checks judge and every report sums up.
- `facts` answers small questions about a run that several checks ask.

What is done with their findings:

- `waivers` turns those that a scenario excepts into notes.
- `ongoing` holds back those that are not yet certain while a job runs.
- `explain/` gives each its cause and remedy, and `details` adds the lines to blame and further sentences.
- `faults` groups those that come from one mistake.

`notes` says what no check blames, and `advice/` what to ask for. `manual` writes docs/checks.md and the text of
`placement-checks explain`.
"""
