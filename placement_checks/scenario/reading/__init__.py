"""From a scenario file's bytes to a tree of values that remember their lines, and the problems found on the way."""
