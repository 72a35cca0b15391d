"""The scenario format: YAML files in, validated `Scenario` objects out. Imports neither Ray nor the user's code.

`loading` drives the flow: files -> yaml_parser -> yaml_reader -> a `tree` with positions -> matrix -> model.
The model's parts are each a `Section`, whose fields read `scalars` and `data` and report `problems`.
"""

from placement_checks.scenario.actors import ActorSpec
from placement_checks.scenario.devices import CardRequest, DeviceSelector
from placement_checks.scenario.expectations import DEFAULT_CHECKS, REQUESTED_CHECKS, Expectations
from placement_checks.scenario.files import find_files
from placement_checks.scenario.loading import from_mapping, load, load_all
from placement_checks.scenario.model import Scenario
from placement_checks.scenario.nodes import NodeSpec, cards_by_host, host_names
from placement_checks.scenario.problems import ScenarioError
from placement_checks.scenario.schedulers import SchedulerSpec
from placement_checks.scenario.schema import json_schema
from placement_checks.scenario.targets import Target
from placement_checks.scenario.tune import TuneSpec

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
