"""The `script:` workload, which is an unedited program that starts Ray by itself.

Its command takes the place of our driver. The scenario's settings reach it in a variable, which a hook on its
`ray.init` reads.
"""

import json
import re
from pathlib import Path

from placement_checks import startup
from placement_checks.errors import UsageError
from placement_checks.scenario import Scenario
from placement_checks.scenario.documents import Document, with_value, without
from placement_checks.workloads.workload import NO_IDLE_WORKERS, ReportFiles, Workload

_PLAIN_PYTHON = re.compile(r"(.*/)?python[\d.]*( -[uB]+)*")
_CALLS_A_FUNCTION = "from placement_checks.run.launch.function import"


class ScriptWorkload(Workload):
    """A user's command. What it asks of Ray is not known until it runs."""

    noun = "script"

    def __init__(self, scenario: Scenario) -> None:
        assert scenario.script
        self._scenario = scenario
        self._spec = scenario.script
        self.command = tuple(scenario.script.argv)

    def environment(self) -> dict[str, str]:
        """Leaves out the defaults of other workloads, since a script's logs and files must be what they always are."""
        counts = {"num_cpus": self._scenario.cpus, "num_gpus": self._scenario.ray_gpus}
        if counts["num_gpus"] is None and any(card.mig for card in self._scenario.gpus):  # Ray does not count those
            counts["num_gpus"] = len(self._scenario.devices)
        given = {name: count for name, count in counts.items() if count is not None}
        variables = {startup.SCRIPT_VARIABLE: json.dumps({**given, "runtime_env": self._scenario.runtime_env})}
        if not re.search(r"\buv\b.* run\b", " ".join(self.command)):
            # Ray would take a `uv run` that started the harness for the script's own.
            variables["RAY_ENABLE_UV_RUN_RUNTIME_ENV"] = "0"
        if self._scenario.nodes:
            variables |= NO_IDLE_WORKERS
        return variables

    def import_folders(self, scenario: Scenario) -> list[Path]:
        """Adds no folder, unless the scenario itself names modules for the script's workers."""
        names_modules = scenario.runtime_env.keys() & {"worker_process_setup_hook", "preload_modules"}
        return scenario.import_folders if names_modules else []

    def portable(self, document: Document, files: ReportFiles) -> Document:
        """Adds the files that the command runs to the report, and has the command name those copies."""
        command = list(self._spec.command)
        if any(_CALLS_A_FUNCTION in word for word in command):
            raise UsageError("A report needs the code's file, and this run called a function; watch `python FILE`.")
        if self._spec.file:
            document = with_value(document, ("script", "file"), files.add_program(self._spec.file))
            if _PLAIN_PYTHON.fullmatch(" ".join(command)):
                return without(document, [("script", "command")])
        words = command if self._spec.file else [*command, *self._spec.args]
        for position, word in enumerate(words[:-1]):
            if word == "-m" and any(map(_PLAIN_PYTHON.fullmatch, words[:position])):
                files.add_main_module(words[position + 1])
                break
        for position, word in enumerate(command):
            if word.endswith(".sh") and " " not in word:
                document = with_value(document, ("script", "command", position), f"./{files.add_shell_script(word)}")
        if command and _PLAIN_PYTHON.fullmatch(command[0]):  # its path means nothing on another machine
            document = with_value(document, ("script", "command", 0), "python")
        return document
