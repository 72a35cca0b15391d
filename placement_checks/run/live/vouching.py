"""Evidence takes a context to last until its end only if the sampler lasted too. A running one has yet to say so."""

from collections.abc import Iterable
from pathlib import Path

from placement_checks.observe import procfs
from placement_checks.observe.journal.events import SamplerStarted, SamplerStopped
from placement_checks.observe.journal.journal import HOST_VARIABLE
from placement_checks.observe.journal.sample_requests import request_sample


def at_work(samplers: Iterable[SamplerStarted], run_folder: Path | None = None) -> list[SamplerStopped]:
    """What each would write if it stopped now. With the folder, one on this machine must also answer: it can hang."""

    def is_at_work(sampler: SamplerStarted) -> bool:
        if sampler.relayed:
            return True
        environment = {HOST_VARIABLE: sampler.host or ""}
        return procfs.is_alive(sampler.process) and (run_folder is None or request_sample(run_folder, environment))

    return [SamplerStopped(at=sampler.at, host=sampler.host) for sampler in samplers if is_at_work(sampler)]
