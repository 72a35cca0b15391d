"""The names of files and folders that the command, the pytest plugin and the API agree on."""

RESULTS_FOLDER = "placement-results"
"""The folder that results go to, unless the user names another."""
SCENARIO_SUFFIXES = (".placement.yaml", ".placement.yml")
"""The endings of the scenario files that pytest collects in any folder."""
