"""The actor that stands in for the keeper on each node of an existing cluster. It needs only the standard library."""

import os
import socket
import subprocess
from pathlib import Path
from typing import Any

from placement_checks import startup
from placement_checks.errors import HarnessError
from placement_checks.masks import MASK, ORDER
from placement_checks.observe import inventory, procfs
from placement_checks.observe.events import Event, Stop
from placement_checks.observe.host import Host
from placement_checks.observe.journal import Journal, now
from placement_checks.run.job import command
from placement_checks.simulator.machine import Card, Machine
from placement_checks.startup import shipped


class Agent:
    def __init__(self, prefix: str, gpus: int) -> None:
        self._folder = Path(shipped.node_folder(prefix))
        self._gpus = gpus
        self._journal = Journal(self._folder)
        # This worker's own mask depends on the version of Ray, and on the job's runtime_env.
        self._raylet = procfs.initial_environment(int(os.environ["RAY_RAYLET_PID"]))
        self._environment = {name: value for name, value in os.environ.items() if name != MASK}

    def prepare(self, mode: str) -> dict[str, Any]:
        """Make the node's folder, and say what host this is."""
        self._keeper = subprocess.Popen(
            command("placement_checks.run.cluster.node_keeper", self._folder),
            cwd="/",
            stdin=subprocess.PIPE,
            start_new_session=True,
        )
        self._keeper.wait()  # until it has left this process's tree
        self._folder.mkdir(mode=0o700)
        self._journal.create()
        found = inventory.take(self._environment)
        if found and mode == "simulated" and startup.SIMULATOR_VARIABLE not in self._environment:
            raise HarnessError(f"{socket.gethostname()} has real GPUs, which a running cluster cannot be kept off")
        if found is None and self._gpus:
            if mode == "real":
                raise HarnessError(
                    f"Ray counts {self._gpus} GPUs on {socket.gethostname()}, which has no NVIDIA driver"
                )
            self._environment = self._simulated_machine().environment(self._environment)
            found = inventory.take(self._environment)
        found = found or inventory.Inventory("", (), (), ())
        machine = self._environment.get(startup.SIMULATOR_VARIABLE)
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        order = self._raylet.get(ORDER)
        offered = tuple(found.within(self._raylet.get(MASK), order)[: self._gpus])
        host = Host(socket.gethostname(), found, offered, order, kernel=f"{boot}{machine or ''}")
        return {
            "host": host.as_json(),
            "simulated": machine is not None,
            "folder": str(self._folder),
            "processes": f"{host.kernel}{os.readlink('/proc/self/ns/pid')}",
        }

    def observe(self) -> None:
        """Start the host's sampler. The node's keeper ends it."""
        sampler = command("placement_checks.observe.sampler", self._folder)
        self._sampler = subprocess.Popen(sampler, env=self._environment, cwd="/")

    def share(self, folder: str) -> None:
        """Use the journal and the sampler of another raylet's agent on the same host."""
        for file in self._folder.iterdir():
            file.unlink()
        self._folder.rmdir()
        self._folder.symlink_to(folder)

    def fetch(self, stop: bool) -> tuple[float, list[Event]]:
        """The node's clock, and the new events."""
        if stop:
            self._journal.write(Stop())
        return now(), self._journal.read_new()

    def _simulated_machine(self) -> Machine:
        """As many cards as Ray counts, or as the raylet's mask implies."""
        indices = [int(item) for item in self._raylet.get(MASK, "").split(",") if item.isdigit()]
        card = Card.like(None, serial=str(self._folder))
        return Machine.create(
            self._folder / shipped.MACHINE_FOLDER, [card] * max([self._gpus, *(i + 1 for i in indices)])
        )
