"""The journal: the file that every process of a run appends to, and the kinds of event in it."""
