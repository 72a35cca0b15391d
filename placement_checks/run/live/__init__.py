"""Follows a run that is still going on: it reports findings as they become certain, and saves the evidence so far.

- `alarms` hooks into the harness's reading of progress, and tells the user of each finding.
- `follower` reads the journal, judges its recent part, and picks out the findings that are new and certain.
- `window` holds that recent part. `event_index` and `pruning` work out what it may drop.
- `recount` judges the few checks that need more than that, from the whole journal.
- `vouching` says which samplers are still at work, which evidence of an unfinished run needs to know.
- `so_far` lets the keeper save the evidence now and then, and lets a reader ask for it.
"""
