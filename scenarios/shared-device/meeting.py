"""Makes trials overlap for certain, however loaded the machine is."""

import asyncio

import ray


@ray.remote(num_cpus=0, scheduling_strategy="DEFAULT")  # outside the group of the trial that happens to make it
class Meeting:
    def __init__(self, expected):
        self.missing = expected
        self.everyone_came = asyncio.Event()

    async def attend(self):
        self.missing -= 1
        if self.missing <= 0:
            self.everyone_came.set()
        await self.everyone_came.wait()


def meet(expected):
    """Returns once it has been called `expected` times in this Ray job."""
    meeting = Meeting.options(name="meeting", get_if_exists=True, lifetime="detached").remote(expected)
    ray.get(meeting.attend.remote())
