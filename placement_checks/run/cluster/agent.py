"""The actor that stands in for the keeper on each node of an existing cluster.

It runs in a worker of Ray on that node, where this package has arrived without its dependencies, so it needs only the
standard library. It starts the node's sampler, and hands the node's journal to its `Relay` in the driver. The keeper is
the process that supervises a run.
"""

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
from placement_checks.ray_internals.conventions import RAYLET_PID_VARIABLE
from placement_checks.simulator.machine import Card, Machine
from placement_checks.startup import programs, shipped


class Agent:
    """Has one raylet's node observed. Its relay calls `observe` first, and then `fetch` until the run is over.

    Each raylet has its own agent and its own sampler: two on one machine may share neither /tmp nor cards.
    """

    def __init__(self, prefix: str, node: str, gpus: int) -> None:
        """`prefix` is how the names of the nodes' folders begin, and `gpus` is how many Ray counts on this node."""
        self._run_name = os.path.basename(prefix)
        self._folder = Path(shipped.node_folder(prefix))
        self._node = node
        self._gpus = gpus
        self._journal = Journal(self._folder)
        self._confided = Confided(self._folder)
        # This worker's own mask depends on the version of Ray, and on the job's runtime_env.
        self._raylet = procfs.initial_environment(int(os.environ[RAYLET_PID_VARIABLE]))
        self._environment = {name: value for name, value in os.environ.items() if name != MASK}
        self._description: dict[str, Any] | None = None
        self._last_batch: tuple[int, list[JournalEvent], list[Candidate]] = (-1, [], [])

    def observe(self, mode: str, spares_work: bool) -> dict[str, Any]:
        """Make the node's folder, start its sampler, and say what host this is.

        With `spares_work`, what the job leaves running on the node outlives the run.
        """
        if self._description is None:  # a call whose answer was lost is made again
            self._make_folder(spares_work)
            try:
                self._description = self._describe_host(mode)
            except Exception:
                self._release_workers()
                raise
            self._journal.create()
            sampler = programs.main_of("placement_checks.observe.sampler.sampler", self._folder, self._run_name)
            self._sampler = subprocess.Popen(sampler, env=self._environment, cwd="/")
        return self._description

    def fetch(self, number: int, stop: bool) -> tuple[float, list[JournalEvent], list[Candidate]]:
        """Return the node's time, its new events, and the values that its processes have confided as possible secrets.

        Calls are numbered. The same `number` gives the same batch again, in case the answer was lost. With `stop`, the
        sampler is told to end.
        """
        if number != self._last_batch[0]:
            if stop:
                self._journal.write(Stop())
            has_died = self._sampler.poll()
            events = self._journal.read_new()
            if has_died and not (self._folder / shipped.READY_FILE).exists():
                events.append(SamplerFailed(at=now(), message="the NVML sampler died as it started"))
            if any(isinstance(event, SamplerStarted | SamplerFailed) for event in events):
                self._release_workers()
            self._last_batch = number, events, self._confided.read_new()  # last, so that no event outruns its secret
        return now(), self._last_batch[1], self._last_batch[2]

    def _make_folder(self, spares_work: bool) -> None:
        """Start the process that will remove the node's folder, and only then make the folder."""
        to_end = "sampler" if spares_work else "all"
        keeper = programs.main_of("placement_checks.run.keeper.node_keeper", self._folder, to_end)
        self._keeper = subprocess.Popen(keeper, cwd="/", stdin=subprocess.PIPE, start_new_session=True)
        self._keeper.wait()  # until it has left this process's tree
        self._folder.mkdir(mode=0o700)

    def _release_workers(self) -> None:
        """Let the workers go on that `early_worker` holds back until the sampler runs or has failed."""
        (self._folder / shipped.READY_FILE).touch()

    def _describe_host(self, mode: str) -> dict[str, Any]:
        """The host with its cards, its simulated machine if any, and the node's folder.

        A node that has GPUs only in Ray's books gets a simulated machine here. Raises `HarnessError` if the node's GPUs
        are not of the `mode` that the user asked for.
        """
        installed = inventory.take(self._environment)
        if installed and mode == "simulated" and startup.SIMULATOR_VARIABLE not in self._environment:
            raise HarnessError(f"{socket.gethostname()} has real GPUs, which a running cluster cannot be kept off")
        kernel = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        if installed is None and self._gpus:
            if mode == "real":
                raise HarnessError(
                    f"Ray counts {self._gpus} GPUs on {socket.gethostname()}, which has no NVIDIA driver"
                )
            self._environment = self._simulated_machine().environment(self._environment)
            installed = inventory.take(self._environment)
        machine = self._environment.get(startup.SIMULATOR_VARIABLE)
        if machine:
            # Not by its path: containers may have different folders there, or the same folder elsewhere.
            kernel += f"/{os.stat(machine).st_dev}/{os.stat(machine).st_ino}"
        installed = installed or inventory.Inventory("", (), (), ())
        order = self._raylet.get(ORDER)
        offered = tuple(installed.within(self._raylet.get(MASK), order)[: self._gpus])
        host = Host(socket.gethostname(), installed, offered, order, kernel=kernel)
        return {"host": host.as_json(), "machine": machine, "folder": str(self._folder)}

    def _simulated_machine(self) -> Machine:
        """Make a machine with as many cards as Ray counts, or as the raylet's mask implies."""
        indices = [int(index) for index in self._raylet.get(MASK, "").split(",") if index.isdigit()]
        card = Card.like(None, serial=self._node)
        return Machine.create(
            self._folder / shipped.MACHINE_FOLDER, [card] * max([self._gpus, *(index + 1 for index in indices)])
        )
