"""Writes the metrics to a file for node_exporter's textfile collector, serves them on a port, or both."""

import contextlib
import errno
import os
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from prometheus_client import CollectorRegistry, generate_latest, start_http_server

from placement_checks.errors import UsageError
from placement_checks.evidence import writing
from placement_checks.inspection.monitor import Status
from placement_checks.metrics.figures import Figures

LOOPBACK = "127.0.0.1"
_MODE = 0o644
"""node_exporter has a user of its own."""
_BEGINNING = b"# HELP placement_checks_"


@contextlib.contextmanager
def published(
    file: Path | None, port: int | None, address: str | None, say: Callable[[str], None]
) -> Iterator[Callable[[Status], None]]:
    """Yields the function that publishes each status. Raises `UsageError` if the file or the port cannot be had.

    A later failure to write goes to `say`. Once the block has ended, the file says so, and has no present figures.
    """
    figures, registry = Figures(), CollectorRegistry()
    registry.register(figures)
    with contextlib.ExitStack() as stack:
        if port is not None:
            stack.enter_context(_serving(registry, address or LOOPBACK, port))
        textfile = _Textfile(registry, file, say) if file else None

        def publish(status: Status) -> None:
            figures.take(status)
            if textfile:
                textfile.refresh()

        try:
            yield publish
        finally:
            figures.end()
            if textfile:
                textfile.refresh()


@contextlib.contextmanager
def _serving(registry: CollectorRegistry, address: str, port: int) -> Iterator[None]:
    try:
        server, _ = start_http_server(port, address, registry)
    except (OSError, UnicodeError) as error:  # the latter for a name that no host can have
        reason = error.strerror if isinstance(error, OSError) else "that is no address"
        is_ports_fault = isinstance(error, OSError) and error.errno in (errno.EADDRINUSE, errno.EACCES)
        option = "--metrics-port" if is_ports_fault else "--metrics-address"
        raise UsageError(
            f"metrics cannot be served on port {port} of {address}: {reason}; give another {option}"
        ) from None
    # A scraper that hangs up early is no news for the user.
    server.handle_error = lambda *_: None  # type: ignore[method-assign]
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()


class _Textfile:
    """The file of metrics. Making it writes it for the first time, and raises `UsageError` if that fails."""

    def __init__(self, registry: CollectorRegistry, path: Path, say: Callable[[str], None]) -> None:
        self._registry, self._path, self._say = registry, path, say
        self._is_failing = False
        try:
            if not _may_be_replaced(path):
                raise UsageError(f"{path}: exists, and is not a file of these metrics; give another --metrics-file")
            self._write()
        except OSError as error:
            raise UsageError(f"{path}: metrics cannot be written there: {error.strerror}") from None

    def refresh(self) -> None:
        """Writes it anew. Of several failures in a row, only the first is told."""
        try:
            self._write()
        except OSError as error:
            if not self._is_failing:
                self._say(f"{self._path}: metrics cannot be written there: {error.strerror}. It is tried again.")
            self._is_failing = True
        else:
            self._is_failing = False

    def _write(self) -> None:
        with writing.whole(self._path) as file:  # the name of its draft does not end in .prom
            file.write(generate_latest(self._registry))
            os.fchmod(file.fileno(), _MODE)


def _may_be_replaced(path: Path) -> bool:
    """Whether the path is free, or has an empty file or one that an earlier command wrote."""
    try:
        if not stat.S_ISREG(path.lstat().st_mode):
            return False
    except FileNotFoundError:
        return True
    with path.open("rb") as file:
        return file.read(len(_BEGINNING)) in (b"", _BEGINNING)
