"""The evidence of a run: what happened, with no judgement in it."""
