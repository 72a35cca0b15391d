"""The scenario format. It turns YAML files into validated `Scenario` objects, for every command that runs one.

A scenario says what to run, on which GPUs, and what to expect. Loading one imports neither Ray nor the user's code, and
reports all the problems of a file at once, each with its line and column.

- `loading` is the way in. It has `reading` parse a file, `matrix` multiply it, and `model` validate each result.
- `reading/` turns a file's bytes into a tree of values that remember their positions.
- `matrix` expands one document with `matrix:` into several.
- `model` has `Scenario`, with its top-level keys and the rules that span sections.
- `sections/` has the parts below the top level, such as `tune:` and `expect:`.
- `values/` has the kinds of value that those share, and their base class.
- `documents` looks into and edits a scenario as plain data, and `writing` turns that back into YAML.
- `schema` describes the format to editors.
"""

from placement_checks.scenario.loading import from_mapping, load, load_all
from placement_checks.scenario.model import Scenario
from placement_checks.scenario.reading.files import find_files
from placement_checks.scenario.reading.problems import ScenarioError
from placement_checks.scenario.schema import json_schema
from placement_checks.scenario.sections.actors import ActorSpec
from placement_checks.scenario.sections.devices import CardRequest, DeviceSelector
from placement_checks.scenario.sections.expectations import DEFAULT_CHECKS, REQUESTED_CHECKS, Expectations
from placement_checks.scenario.sections.nodes import NodeSpec, cards_by_host, host_names
from placement_checks.scenario.sections.schedulers import SchedulerSpec
from placement_checks.scenario.sections.tune import TuneSpec
from placement_checks.scenario.values.targets import Target

__all__ = [
    "DEFAULT_CHECKS",
    "REQUESTED_CHECKS",
    "ActorSpec",
    "CardRequest",
    "DeviceSelector",
    "Expectations",
    "NodeSpec",
    "Scenario",
    "ScenarioError",
    "SchedulerSpec",
    "Target",
    "TuneSpec",
    "cards_by_host",
    "find_files",
    "from_mapping",
    "host_names",
    "json_schema",
    "load",
    "load_all",
]
