"""The actor that stands in for the keeper on each node of an existing cluster. It needs only the standard library."""

import os
import socket
import subprocess
from pathlib import Path
from typing import Any

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.gpu import inventory
from placement_checks.gpu.host import Host
from placement_checks.gpu.masks import MASK, ORDER
from placement_checks.observe import procfs
from placement_checks.observe.journal.confided import Candidate, Confided
from placement_checks.observe.journal.events import JournalEvent, SamplerFailed, SamplerStarted, Stop
from placement_checks.observe.journal.journal import Journal, now
from placement_checks.simulator.machine import Card, Machine
from placement_checks.startup import programs, shipped


class Agent:
    """Each raylet has its own, with its own sampler: two on one machine may share neither /tmp nor cards."""

    def __init__(self, prefix: str, node: str, gpus: int) -> None:
        self._run_name = os.path.basename(prefix)
        self._folder = Path(shipped.node_folder(prefix))
        self._node = node
        self._gpus = gpus
        self._journal = Journal(self._folder)
        self._confided = Confided(self._folder)
        # This worker's own mask depends on the version of Ray, and on the job's runtime_env.
        self._raylet = procfs.initial_environment(int(os.environ["RAY_RAYLET_PID"]))
        self._environment = {name: value for name, value in os.environ.items() if name != MASK}
        self._survey: dict[str, Any] | None = None
        self._batch: tuple[int, list[JournalEvent], list[Candidate]] = (-1, [], [])

    def observe(self, mode: str, spares_work: bool) -> dict[str, Any]:
        """Make the node's folder, start its sampler, and say what host this is.

        With `spares_work`, what the job leaves running on the node outlives the run.
        """
        if self._survey is None:  # a call whose answer was lost is made again
            self._make_folder(spares_work)
            try:
                self._survey = self._surveyed(mode)
            except Exception:
                self._release_workers()
                raise
            self._journal.create()
            sampler = programs.main_of("placement_checks.observe.sampler.sampler", self._folder, self._run_name)
            self._sampler = subprocess.Popen(sampler, env=self._environment, cwd="/")
        return self._survey

    def fetch(self, number: int, stop: bool) -> tuple[float, list[JournalEvent], list[Candidate]]:
        """The node's clock, its new events and possible secrets. Asking for the same `number` again gives the same."""
        if number != self._batch[0]:
            if stop:
                self._journal.write(Stop())
            has_died = self._sampler.poll()
            events = self._journal.read_new()
            if has_died and not (self._folder / shipped.READY_FILE).exists():
                events.append(SamplerFailed(at=now(), message="the NVML sampler died as it started"))
            if any(isinstance(event, SamplerStarted | SamplerFailed) for event in events):
                self._release_workers()
            self._batch = number, events, self._confided.read_new()  # last, so that no event outruns its secret
        return now(), self._batch[1], self._batch[2]

    def _make_folder(self, spares_work: bool) -> None:
        to_end = "sampler" if spares_work else "all"
        keeper = programs.main_of("placement_checks.run.keeper.node_keeper", self._folder, to_end)
        self._keeper = subprocess.Popen(keeper, cwd="/", stdin=subprocess.PIPE, start_new_session=True)
        self._keeper.wait()  # until it has left this process's tree
        self._folder.mkdir(mode=0o700)

    def _release_workers(self) -> None:
        (self._folder / shipped.READY_FILE).touch()

    def _surveyed(self, mode: str) -> dict[str, Any]:
        found = inventory.take(self._environment)
        if found and mode == "simulated" and startup.SIMULATOR_VARIABLE not in self._environment:
            raise HarnessError(f"{socket.gethostname()} has real GPUs, which a running cluster cannot be kept off")
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if found is None and self._gpus:
            if mode == "real":
                raise HarnessError(
                    f"Ray counts {self._gpus} GPUs on {socket.gethostname()}, which has no NVIDIA driver"
                )
            self._environment = self._simulated_machine().environment(self._environment)
            found = inventory.take(self._environment)
        if machine := self._environment.get(startup.SIMULATOR_VARIABLE):
            # Not by its path: containers may have different folders there, or the same folder elsewhere.
            kernel += f"/{os.stat(machine).st_dev}/{os.stat(machine).st_ino}"
        found = found or inventory.Inventory("", (), (), ())
        order = self._raylet.get(ORDER)
        offered = tuple(found.within(self._raylet.get(MASK), order)[: self._gpus])
        host = Host(socket.gethostname(), found, offered, order, kernel=kernel)
        return {"host": host.as_json(), "machine": machine, "folder": str(self._folder)}

    def _simulated_machine(self) -> Machine:
        """As many cards as Ray counts, or as the raylet's mask implies."""
        indices = [int(item) for item in self._raylet.get(MASK, "").split(",") if item.isdigit()]
        card = Card.like(None, serial=self._node)
        return Machine.create(
            self._folder / shipped.MACHINE_FOLDER, [card] * max([self._gpus, *(i + 1 for i in indices)])
        )
