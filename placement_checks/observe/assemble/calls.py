"""The lines that processes blamed, and the exception that ended a script."""

import dataclasses
from collections import defaultdict

from placement_checks.evidence.model import Call, DeviceId, Outcome, ProcessId, Site
from placement_checks.observe.assemble.log import Log
from placement_checks.observe.journal.events import BecameDriver, Called, Started
from placement_checks.observe.journal.journal import DRIVER


def calls_of(log: Log) -> dict[ProcessId, list[Call]]:
    calls = defaultdict(list)
    for event in log.of(Called):
        host = log.host(event)
        devices: tuple[DeviceId, ...] = (log.device_from_cuda(host, event.uuid),) if event.uuid else ()
        if event.act in ("mask", "child_mask", "start"):
            devices = log.named_by(host, event.value, event.order)
        calls[event.process].append(
            Call(
                at=event.at,
                act=event.act,
                site=_site(event),
                exact=event.exact,
                value=event.value,
                devices=devices,
                error=event.error,
            )
        )
    return calls


def with_exception(log: Log, outcome: Outcome) -> Outcome:
    """The driver's own or, failing that, the last of a program around it. Those that the script survived are not it."""
    if not outcome.script_status:
        return outcome
    drivers = {event.process for event in log.of(BecameDriver)}
    driver_side = {event.process for event in log.of(Started) if event.worker == DRIVER}
    left = max(map(log.last_alive, drivers), default=0)
    errors = [event for event in log.of(Called) if event.error and event.process in driver_side]
    own = [event for event in errors if event.process in drivers]
    around = [event for event in errors if event.at >= left and not (event.site or {}).get("in_library")]
    for last in (own or around)[-1:]:
        return dataclasses.replace(outcome, error=last.error, site=_site(last))
    return outcome


def _site(event: Called) -> Site | None:
    return Site(**event.site) if event.site else None
