"""The probe's part that learns the secrets which only the job's own processes know."""

from placement_checks.observe.probe import Probe


def install(probe: Probe) -> None:
    pass
