"""Reads `quirks:`, the ways in which the simulated driver is to behave as particular real ones do."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, WithJsonSchema

from placement_checks.scenario.values.scalars import Boolean, one_of, whole_number
from placement_checks.scenario.values.section import Section

_BROKEN_MACHINES = ("driver_mismatch", "hang", "lost", "no_permission")
"""Quirks that the simulator has, but under which no scenario could run."""


def _switch(description: str) -> Any:
    return Field(default=False, description=description)


class QuirkSpec(Section):
    """How the driver departs from the ideal one. A scenario with any of these runs only on simulated GPUs."""

    host_pids: Boolean = _switch("NVML lists PIDs of another namespace, as in a container.")
    thread_ids: Boolean = _switch("NVML lists the id of the thread that started CUDA.")
    no_memory_figure: Boolean = _switch("NVML gives no figure for a process's memory.")
    zero_rows: Boolean = _switch("A process is also listed, with 0 bytes, on the cards that it does not use.")
    duplicate_rows: Boolean = _switch("NVML lists every process twice.")
    compute_also_graphics: Boolean = _switch("Every compute process is in the graphics list too.")
    mps: (
        Annotated[str, BeforeValidator(one_of("clients", "server")), WithJsonSchema({"enum": ["clients", "server"]})]
        | None
    ) = Field(default=None, description="MPS is on, and NVML lists its `clients`, or only the `server`.")
    growing_list: Annotated[int, BeforeValidator(whole_number(0, 100))] = Field(
        default=0, description="How often NVML's list of processes outgrows the buffer before it can be read."
    )
    no_v3_queries: Boolean = _switch("NVML lacks the `_v3` process queries, as before driver 510.")
    process_query_unsupported: Boolean = _switch("NVML cannot list processes at all.")
    opaque_libcuda: Boolean = _switch("A process's own libcuda cannot be read.")
    one_mig_instance: Boolean = _switch("A process sees one MIG instance and nothing else, as before driver 570.")
    bare_uuids: Boolean = _switch("NVML gives UUIDs without `GPU-`, as on a Jetson.")
    process_utilisation_unsupported: Boolean = _switch("NVML refuses to give utilisation by process.")
    no_process_samples: Boolean = _switch("NVML finds no utilisation by process, however busy the card is.")
    host_pid_samples: Boolean = _switch("NVML gives utilisation under PIDs of another namespace than its lists have.")
    one_process_a_sample: Boolean = _switch("Each sample of utilisation names only the process that was running then.")
    absurd_utilisation: Boolean = _switch("NVML gives a busy process a utilisation far above 100%.")
    slow_utilisation: Boolean = _switch("NVML samples utilisation only once a second.")
    card_utilisation_unsupported: Boolean = _switch("NVML refuses to give a card's utilisation.")

    @property
    def active(self) -> dict[str, Any]:
        """The quirks that are turned on, with their values."""
        return {name: value for name, value in self if value}

    @classmethod
    def expand_shorthand(cls, value: Any) -> Any:
        names = [value] if isinstance(value, str) and value else value
        is_listed = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
        return dict.fromkeys(names, True) if is_listed else value

    @classmethod
    def advice(cls, key: str) -> str | None:
        if key in ("exclusive_process", "prohibited", "compute_mode"):
            return "a compute mode is a card's, as in gpus: [{compute_mode: exclusive_process}]"
        return "a scenario needs a driver that answers for all its cards" if key in _BROKEN_MACHINES else None


# The validator changes nothing. It is there to tell the schema of the short forms.
WrittenQuirks = Annotated[
    QuirkSpec, BeforeValidator(lambda value: value, json_schema_input_type=QuirkSpec | list[str] | str)
]
