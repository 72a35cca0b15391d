"""When use was not observed."""

from collections.abc import Iterator

from placement_checks.evidence.model import Gap
from placement_checks.observe.assemble.log import Log

_SAMPLER_EVENTS = ("sampler_started", "row", "row_gone", "gone", "readable", "stalled")


def gaps_of(log: Log) -> Iterator[Gap]:
    unreadable = {}
    for event in log.of("unreadable", "readable"):
        if event["event"] == "unreadable":
            unreadable[event["device"]] = event
        elif began := unreadable.pop(event["device"], None):
            yield Gap(
                device=log.host.name_of(event["device"]), start=began["at"], end=event["at"], reason=began["reason"]
            )
    for device, began in unreadable.items():
        yield Gap(device=log.host.name_of(device), start=began["at"], end=log.end, reason=began["reason"])
    for event in log.of("sampler_started"):
        for device in sorted(set(log.host.offered) - set(event["devices"])):
            yield Gap(device=log.host.name_of(device), start=0, end=log.end, reason="NVML could not open the device")
    for event in log.of("stalled"):
        reason = f"NVML was not read for {event['at'] - event['since']:.0f} s"
        yield Gap(device=None, start=event["since"], end=event["at"], reason=reason)
    if not log.of("sampler_stopped"):
        last_word = max((event["at"] for event in log.of(*_SAMPLER_EVENTS)), default=0)
        yield Gap(device=None, start=last_word, end=log.end, reason="the NVML sampler died or hung")
