"""The keeper: the process that is the parent of all others in a run, has them observed, and saves the evidence."""
