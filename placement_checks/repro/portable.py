"""A case's scenario as it can be published: with its own files, the recorded cards and nothing private."""

import functools
import json
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from placement_checks.errors import UsageError
from placement_checks.evidence.anonymise import Anonymiser
from placement_checks.evidence.model import Device, Evidence
from placement_checks.evidence.redaction import Redactor
from placement_checks.evidence.secrets import MASKED, each_text
from placement_checks.gpu.cards import selects
from placement_checks.repro.case import Case, without_masked_variables
from placement_checks.repro.user_files import UserFiles
from placement_checks.scenario import DEFAULT_CHECKS, REQUESTED_CHECKS, Scenario
from placement_checks.scenario.documents import Document, at, dotted, with_value
from placement_checks.scenario.model import workload_sections
from placement_checks.scenario.reading.problems import KeyPath
from placement_checks.scenario.sections.search import leaves
from placement_checks.units import MIB
from placement_checks.workloads import workload_of

PLAIN_CARD = ("model", "memory", "context")
"""The keys of a card that evidence can give."""
_STAND_INS = ("<masked>", "/home/user")


@dataclass(frozen=True)
class Portable:
    document: Document
    files: UserFiles
    left_out: tuple[str, ...]
    """Variables, by name."""
    altered: tuple[str, ...]
    """Settings and files that no longer say what they said in the run."""


def portable(case: Case, anonymiser: Anonymiser, redactor: Redactor) -> Portable:
    scenario = case.scenario
    original = scenario.as_document()
    document, left_out = without_masked_variables(redactor.document(original, keep_switches=True))
    document = anonymiser.data(document)
    document = _with_recorded_cards(document, case.evidence)
    files = UserFiles(_folders(scenario), redactor.values)
    document = _with_files(document, scenario, files)
    in_files = files.mask()
    redactor.learn(in_files)  # for the report's evidence, in which an error or a blamed line may quote them
    for secret in in_files & redactor.values:
        document = each_text(document, functools.partial(_without, secret))
    failed = [check.name for check in case.result.failed if check.name in DEFAULT_CHECKS + REQUESTED_CHECKS]
    is_as_declared = failed and scenario.reproduces_on_ray and case.result.reproduced
    document["reproduces"] = {"checks": failed, "ray": scenario.reproduces_on_ray} if is_as_declared else failed
    targets = scenario.targets
    altered = [
        dotted(path)
        for path, value in leaves(document)
        if path[0] in ("env", "runtime_env", scenario.kind) and isinstance(value, str)
        if any(it in value for it in _STAND_INS) or (_is_data(path, targets) and value != at(original, path))
    ]
    return Portable(document, files, tuple(dict.fromkeys([*case.left_out, *left_out])), (*altered, *files.masked))


def offered_cards(evidence: Evidence) -> list[Device]:
    return sorted((device for device in evidence.devices if device.offered), key=lambda it: (it.host, it.index))


def _without(secret: str, text: str) -> str:
    return text.replace(secret, MASKED)


def _is_data(path: KeyPath, targets: Container[KeyPath]) -> bool:
    """As opposed to the name of a file, which changes harmlessly."""
    return bool({"config", "env", "env_vars", "args"} & set(path)) and path not in targets


def _with_recorded_cards(document: Document, evidence: Evidence) -> Document:
    cards = offered_cards(evidence)
    written = document["gpus"] if isinstance(document.get("gpus"), list) else []
    says_more = any(isinstance(card, dict) and card.keys() - PLAIN_CARD for card in written)
    if "nodes" in document or not cards or says_more:
        return document
    gpus = []
    for position, card in enumerate(cards):
        entry: dict[str, Any] = {"model": card.name}
        if card.memory:
            entry["memory"] = f"{card.memory // MIB}MiB"
        overheads = [it.overhead for it in evidence.contexts if it.device == card.id and (it.overhead or 0) >= MIB]
        if evidence.gpus == "real" and overheads:
            entry["context"] = f"{min(filter(None, overheads)) // MIB}MiB"
        elif context := at(written, (position, "context")):
            entry["context"] = context
        gpus.append(entry)
    document = {**document, "gpus": gpus}
    # On another machine, a card is known only by its place among the scenario's.
    selectors: list[KeyPath] = [("expect", "on_device", name) for name in at(document, ("expect", "on_device")) or {}]
    for path in [*selectors, *((*path, "pin") for path in workload_sections(document))]:
        selector = at(document, path) or {}
        for position, card in enumerate(cards):
            if "model" not in selector and selects(selector, card):
                document = with_value(document, path, {"index": position})
    return document


def _folders(scenario: Scenario) -> list[Path]:
    uploaded = (table.get("working_dir") for table in scenario.runtime_envs.values())
    return [*scenario.import_folders, *(Path(it) for it in uploaded if it and "://" not in it), Path.cwd()]


def _with_files(document: Document, scenario: Scenario, files: UserFiles) -> Document:
    document = workload_of(scenario).portable(document, files)
    for path, target in scenario.targets.items():
        if target.module:
            files.require_module(target.module)
        if target.kind == "rllib":
            files.imports |= {"gymnasium", "numpy"}
        if at(document, path) is not None:
            text = f"{files.add_file(target.file)}:{target.name}" if target.file else target.text
            document = with_value(document, path, text)
    for path, table in scenario.runtime_envs.items():
        document = _with_uploads(document, path, table, files)
    return document


def _with_uploads(document: Document, path: KeyPath, table: Document, files: UserFiles) -> Document:
    if hook := table.get("worker_process_setup_hook"):
        # Only workers import it, so it may come with a package or an archive that they get.
        may_be_elsewhere = table.keys() - {"worker_process_setup_hook", "env_vars"}
        (files.add_module if may_be_elsewhere else files.require_module)(hook.rpartition(".")[0] or hook)
        document = with_value(document, (*path, "worker_process_setup_hook"), hook)
    preloaded = table.get("preload_modules")
    for module in preloaded if isinstance(preloaded, list) else ():
        files.add_module(str(module))
    if "://" not in table.get("working_dir", "://"):
        document = with_value(document, (*path, "working_dir"), ".")
    for number, location in enumerate(table.get("py_modules", ())):
        if "://" in location:
            continue
        if not (root := Path(location)).is_dir() and root.suffix != ".py":
            raise UsageError(f"py_modules: {json.dumps(root.name)} cannot go into a report, which holds only source")
        files.add_tree(root)
        document = with_value(document, (*path, "py_modules", number), root.name)
    return document
