"""Machine-wide leases on GPUs, by UUID, for every process and user that shares one folder.

A lease is an `flock` on one file per GPU, and a place in the queue is an `flock` on a ticket, so the kernel frees
both when their owner dies. A request takes all its GPUs at once or none, and leaves alone the candidates of every
earlier ticket: the oldest request therefore waits only for leases to end.

The harness (the process that the user started) takes a run's lease, through `sites`, and hands its descriptors to the
keeper.
"""

import fcntl
import os
import re
import secrets
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from placement_checks.errors import HarnessError

FOLDER_VARIABLE = "PLACEMENT_CHECKS_LOCKS"
DEFAULT_FOLDER = Path("/tmp/placement-checks-locks")  # not TMPDIR, which differs between users, jobs and tox runs

Choose = Callable[[Sequence[str]], Sequence[str] | None]

_POLL_SECONDS = 0.05
"""The pause before a request that waits tries again."""
_TICKET = re.compile(r"waiting-([0-9]+)-[0-9a-f]+")


@dataclass(frozen=True)
class Lease:
    """The GPUs that one request holds."""

    uuids: tuple[str, ...]
    descriptors: tuple[int, ...]
    """One locked file per GPU. A child that is handed them keeps the lease until it has ended too."""


@contextmanager
def lease(
    choose: Choose,
    candidates: Sequence[str],
    *,
    folder: Path | None = None,
    on_wait: Callable[[], None] | None = None,
) -> Iterator[Lease]:
    """Waits until `choose` is content with the free candidates, and holds those that it picks.

    `choose` gets the free candidates in order and returns None if they do not suffice. It runs often, while other
    requests are held up, so it must be quick. Ask for all GPUs in one call: whoever holds one lease and waits for a
    second can end up behind a request that waits for the first.
    """
    candidates = tuple(dict.fromkeys(candidates))
    wanted = choose(candidates)
    if wanted is None:
        listed = ", ".join(candidates) or "none"
        raise HarnessError(f"The GPUs that may be leased ({listed}) would not suffice even if all were free.")
    if not wanted:
        yield Lease((), ())
        return
    with ExitStack() as held:
        yield _wait_for(choose, candidates, _LockFolder(folder), on_wait, held)


def _wait_for(
    choose: Choose,
    candidates: Sequence[str],
    folder: "_LockFolder",
    on_wait: Callable[[], None] | None,
    held: ExitStack,
) -> Lease:
    """Queue until `choose` is content. The lease lasts until `held` is closed."""
    with folder, ExitStack() as queued:
        with folder.alone():
            place = folder.join_queue(candidates, queued)
        while True:
            with folder.alone():
                spoken_for = folder.wanted_before(place)
                taken = _take(choose, [uuid for uuid in candidates if uuid not in spoken_for], folder, held)
                if taken:
                    queued.close()  # before anyone else looks, or they would wait behind a ticket that is served
                    return taken
            if on_wait:
                on_wait()
                on_wait = None
            time.sleep(_POLL_SECONDS)


def _take(choose: Choose, candidates: Sequence[str], folder: "_LockFolder", held: ExitStack) -> Lease | None:
    """Lock the candidates that are free, and keep those that `choose` picks. None if they do not suffice."""
    with ExitStack() as probes:
        free = {}
        for uuid in candidates:
            descriptor = folder.open_lock(uuid)
            probes.callback(os.close, descriptor)
            if _try_lock(descriptor):
                free[uuid] = descriptor
        chosen = choose(list(free))
        if chosen is None:
            return None
        if len(set(chosen)) < len(chosen) or not set(chosen) <= set(free):
            raise ValueError(f"choose() must pick distinct GPUs out of {list(free)}, but returned {list(chosen)}")
        descriptors = []
        for uuid in chosen:
            descriptors.append(os.dup(free[uuid]))
            # Closed, not unlocked: unlocking would also end the lease of a child that still works on the GPU.
            held.callback(os.close, descriptors[-1])
            with suppress(OSError):
                os.utime(descriptors[-1])  # cleaners of /tmp go by age
        return Lease(tuple(chosen), tuple(descriptors))


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class _LockFolder:
    """The shared folder, where any file may be another user's: none is written twice, and no link is followed."""

    def __init__(self, path: Path | None) -> None:
        self._path = Path(path or os.environ.get(FOLDER_VARIABLE) or DEFAULT_FOLDER)

    def __enter__(self) -> None:
        # A folder that the user named may be a link; anyone could have put one at the default path.
        no_link = os.O_NOFOLLOW if self._path == DEFAULT_FOLDER else 0
        with self._explained():
            if not os.path.lexists(self._path):
                self._make()
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY | no_link)

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Keeps other requests out, so that none mistakes a look at a lock for a lease. The methods below need it."""
        with self._explained():
            fcntl.flock(self._descriptor, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(self._descriptor, fcntl.LOCK_UN)

    def join_queue(self, candidates: Sequence[str], cleanup: ExitStack) -> int:
        """Write a ticket, which lasts until `cleanup` is closed, and return its place in the queue."""
        place = 1 + max((place for place, _ in self._tickets()), default=0)
        name = f"waiting-{place}-{secrets.token_hex(8)}"
        cleanup.callback(self._remove, name)
        descriptor = self._create(name)
        cleanup.callback(os.close, descriptor)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        with open(descriptor, "w", encoding="utf-8", closefd=False) as ticket:
            ticket.write("\n".join(candidates))
        return place

    def wanted_before(self, place: int) -> set[str]:
        """The candidates of the live requests that came earlier."""
        wanted: set[str] = set()
        for name in (name for other, name in self._tickets() if other < place):
            # A ticket that cannot be opened has just been withdrawn, or never was one.
            with suppress(OSError), open(self._open(name), encoding="utf-8", errors="replace") as ticket:
                if _try_lock(ticket.fileno()):
                    self._remove(name)
                else:
                    wanted.update(ticket.read().split("\n"))
        return wanted

    def open_lock(self, uuid: str) -> int:
        """Open a GPU's lock file, which is made if need be.

        Lock files stay for good: removing one would let two requests lock different files of the same name.
        """
        name = f"{quote(uuid, safe='')}.lock"  # the ids of MIG instances may hold slashes
        with suppress(FileNotFoundError):
            return self._open(name)
        # Renamed into place, so that a kill before the chmod cannot leave a lock that other users cannot open.
        draft = f"draft-{secrets.token_hex(8)}"
        try:
            os.close(self._create(draft))
            os.rename(draft, name, src_dir_fd=self._descriptor, dst_dir_fd=self._descriptor)
        finally:
            self._remove(draft)
        return self._open(name)

    def _tickets(self) -> list[tuple[int, str]]:
        """The place and the file name of each ticket in the folder."""
        matches = map(_TICKET.fullmatch, os.listdir(self._descriptor))
        return [(int(match[1]), match[0]) for match in matches if match]

    def _open(self, name: str) -> int:
        # With O_CREAT, fs.protected_regular refuses another user's file; without O_NONBLOCK, a FIFO hangs.
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(f"{name} is not a regular file")
        return descriptor

    def _create(self, name: str) -> int:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=self._descriptor)
        os.fchmod(descriptor, 0o666)  # whatever the umask; others need write access to refresh a lock's age
        return descriptor

    def _remove(self, name: str) -> None:
        # The sticky bit protects another user's dead ticket; unlocked, it holds nobody up.
        with suppress(FileNotFoundError, PermissionError):
            os.unlink(name, dir_fd=self._descriptor)

    def _make(self) -> None:
        """Renames a finished folder into place, so that no other user finds it with the wrong mode."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = Path(tempfile.mkdtemp(dir=self._path.parent, prefix=f"{self._path.name}-"))
        try:
            # Also keeps the folder from being empty, in which case a rival's rename would replace it.
            (draft / "README").write_text("GPU leases of placement-checks. Remove only while none of it runs.\n")
            draft.chmod(0o1777)
            draft.rename(self._path)
        except OSError:
            if not self._path.is_dir():
                raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        """Turns an `OSError` into a `HarnessError` that says what to do."""
        try:
            yield
        except OSError as error:
            raise HarnessError(
                f"Cannot keep GPU leases in {self._path}: {error}. Repair it, or set {FOLDER_VARIABLE} to a local "
                "folder that everyone who shares these GPUs can write to."
            ) from error
