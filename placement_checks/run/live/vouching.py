"""Vouches for the samplers of a run that is still going on, for the follower and for the keeper's saves on the way.

Assembly takes a context to last until the end of the evidence only if its host's sampler lasted too, which a sampler
says by writing `SamplerStopped`. One that is still running has yet to write that, so the event is made up for it here.
The keeper is the process that supervises a run.
"""

from collections.abc import Iterable
from pathlib import Path

from placement_checks.observe import procfs
from placement_checks.observe.journal.events import SamplerStarted, SamplerStopped
from placement_checks.observe.journal.journal import HOST_VARIABLE
from placement_checks.observe.journal.sample_requests import request_sample


def stop_events_for_running(samplers: Iterable[SamplerStarted], run_folder: Path | None = None) -> list[SamplerStopped]:
    """A `SamplerStopped` for each of the samplers that is still at work.

    A sampler on a cluster's node is taken to be, since its loss would be in the journal. One on this machine must be
    alive. With `run_folder` it must also answer a request for a sample, which shows that it does not hang.
    """

    def is_at_work(sampler: SamplerStarted) -> bool:
        if sampler.relayed:
            return True
        environment = {HOST_VARIABLE: sampler.host or ""}
        return procfs.is_alive(sampler.process) and (run_folder is None or request_sample(run_folder, environment))

    return [SamplerStopped(at=sampler.at, host=sampler.host) for sampler in samplers if is_at_work(sampler)]
