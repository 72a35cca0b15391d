"""Takes host names, addresses, user names and home paths out of evidence that is to be published.

`repro/` passes a bug report through this. Secrets are masked as well, by the `Redactor` that it is given.
"""

import contextlib
import dataclasses
import getpass
import ipaddress
import os
import re
import socket
from typing import Any

from placement_checks.evidence.model import Evidence
from placement_checks.evidence.redaction import FREE_TEXT, Redactor
from placement_checks.evidence.secrets import each_text

_HOME = re.compile(r"(?<![\w.])/(?:(?:home|Users)/([^/\s'\":]+)|root\b)")
# After == or the like, four numbers are a package's version.
_ADDRESS = re.compile(
    r"(?<![\w.])(?<![=<>~]=)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)|(?<![\w:])[\da-fA-F]*(?::[\da-fA-F]*){2,7}(?![\w:])"
)
# These name nobody, and as words they are everywhere.
_COMMON_NAMES = {"root", "user", "admin", "ubuntu", "runner", "ray", "python", "host", "localhost", "simulated"}
_FREE_TEXT = FREE_TEXT | {"role", "bundles", "free", "total", "free_in_groups", "taken_from", "labels", "short_of"}


class Anonymiser:
    """Replaces the names in one run's evidence, and this machine's own, with aliases such as `host-1`.

    Use one for all files of a report, so that a host or an address has the same alias in each. It learns the hosts and
    the users when it is made, and numbers the addresses as it meets them.
    """

    def __init__(self, evidence: Evidence, redactor: Redactor) -> None:
        self._redactor = redactor
        recorded = [device.host for device in evidence.devices] + [process.host for process in evidence.processes]
        hosts = dict.fromkeys(host for host in [*recorded, socket.gethostname()] if host and host != "simulated")
        self._hosts = {host: f"host-{number}" for number, host in enumerate(hosts, start=1)}
        users = set(_HOME.findall(repr(evidence)))
        with contextlib.suppress(KeyError, OSError):  # a container's user may have no name
            users.add(getpass.getuser())
        short_hosts = {host.split(".")[0]: alias for host, alias in self._hosts.items() if not host[0].isdigit()}
        names = {**dict.fromkeys(users, "user"), **short_hosts, **self._hosts}
        self._aliases = {name: alias for name, alias in names.items() if name and name not in _COMMON_NAMES}
        words = "|".join(map(re.escape, sorted(self._aliases, key=len, reverse=True))) or "(?!)"
        self._known_name = re.compile(rf"(?<![^\W_])({words})(?:(?:\.[a-z][\w-]*){{2,}})?(?![^\W_])")
        self._addresses: dict[str, str] = {}

    def text(self, text: str) -> str:
        text = self._redactor.text(text)
        home = os.path.expanduser("~").rstrip("/")
        if len(home) > 1:
            text = re.sub(rf"(?<![\w.]){re.escape(home)}(?![\w-])", "/home/user", text)
        text = _ADDRESS.sub(self._address_alias, _HOME.sub("/home/user", text))
        return self._known_name.sub(lambda match: self._aliases[match[1]], text)

    def data(self, value: Any) -> Any:
        """Returns a copy of plain data with each text anonymised. The keys stay as they are."""
        return each_text(value, self.text)

    def evidence(self, evidence: Evidence) -> Evidence:
        redacted = dataclasses.replace(evidence, scenario=self._redactor.subject(evidence.scenario))
        anonymous: Evidence = self._field("", redacted)
        return anonymous

    def _field(self, name: str, value: Any) -> Any:
        """Anonymises a value at any depth. `name` is the field that holds it, which says whether it is free text."""
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = (field.name for field in dataclasses.fields(value))
            return dataclasses.replace(value, **{field: self._field(field, getattr(value, field)) for field in fields})
        if isinstance(value, tuple):
            return tuple(self._field(name, member) for member in value)
        if name == "document":
            return self.data(value)
        if isinstance(value, dict) and name != "expect":
            return {self._field(name, key): self._field(name, member) for key, member in value.items()}
        if not isinstance(value, str):
            return value
        if name == "entrypoint":  # other people's commands are not the reporter's to publish
            return ""
        if name in _FREE_TEXT:
            return self.text(value)
        # Ids are known by their form, `host/...`, so that a new field of the evidence cannot leak a host.
        host, slash, rest = value.partition("/")
        return self._hosts.get(host, host) + slash + rest if slash or name == "host" else value

    def _address_alias(self, match: re.Match[str]) -> str:
        try:
            address = ipaddress.ip_address(match[0])
        except ValueError:
            return match[0]
        if address.is_loopback or address.is_unspecified or not any(map(str.isdigit, match[0])):
            return match[0]
        return self._addresses.setdefault(match[0], f"address-{len(self._addresses) + 1}")
