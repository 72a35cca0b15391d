"""The scenario format: YAML files in, validated `Scenario` objects out. Imports neither Ray nor the user's code.

`loading` drives the flow: files -> yaml_parser -> yaml_reader -> a `tree` with positions -> matrix -> model.
The model's parts are each a `Section`, whose fields read `scalars` and `data` and report `problems`.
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
