"""Names that the command, the plugin and the API agree on."""

RESULTS_FOLDER = "placement-results"
SCENARIO_SUFFIXES = (".placement.yaml", ".placement.yml")
"""Of files that pytest collects in any folder."""
