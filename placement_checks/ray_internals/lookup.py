"""Finds Ray's private names in whichever release of Ray a process has imported.

`names` lists them, each as one of the three classes here. The other modules of this package then fetch an entry
(`get`), read it from an object (`of`) or wrap it (`hook`). `self_test` looks for every entry before a run starts, so
that a Ray which cannot be observed is refused instead of passing unseen.
"""

import functools
import importlib
import importlib.machinery
import sys
from collections.abc import Callable
from types import CodeType, ModuleType
from typing import Any

from placement_checks.errors import HarnessError
from placement_checks.startup.import_hooks import when_imported

Wrap = Callable[[Any, str, Any], None]
"""A way to wrap an attribute, given its owner, its name and a callback: `before`, `after`, `around` or `setattr`."""

_NEEDED: list["Name"] = []
"""The entries that the self-test looks for."""
_lost_hook_listeners: list[Callable[[str], None]] = []


class _Location:
    """Where one release of Ray keeps a name, from the text `module:Class.attribute`."""

    def __init__(self, text: str) -> None:
        self.module, _, path = text.partition(":")
        *self._owners, self.attribute = path.split(".")

    def owner_in(self, module: Any) -> Any:
        """The class or the module that should have the attribute, or None if there is no such class."""
        return functools.reduce(lambda owner, name: getattr(owner, name, None), self._owners, module)


class Name:
    """A function, class or value that a module of Ray's defines, given as `module:Class.attribute`.

    - `formerly` lists where earlier releases had it: a whole place if it was renamed, or just a module if it moved.
    - `or_else` lists what serves instead on a Ray that lacks it altogether.
    - `outside` marks what only a look from outside needs, and not the probe.
    - The self-test passes over a name that is not `needed`.

    The first call that finds the name settles its place for the life of the process. From then on `get`, `of`, `hook`
    and the self-test all use that place, so the self-test cannot pass for a name that a hook has missed.
    """

    def __init__(
        self,
        place: str,
        *,
        formerly: tuple[str, ...] = (),
        or_else: tuple["Name", ...] = (),
        outside: bool = False,
        needed: bool = True,
    ) -> None:
        self.module, _, path = place.partition(":")
        self.outside = outside
        self.is_tunes = self.module.startswith(("ray.tune", "ray.air"))
        self._text = place
        self._places = [_Location(text if ":" in text else f"{text}:{path}") for text in (place, *formerly)]
        """Where it may yet be found. Only one is left once it has settled."""
        self._substitutes = or_else
        self._is_needed = needed
        # Substitutes are looked for only on a Ray that lacks this name.
        _NEEDED[:] = [name for name in _NEEDED if name not in or_else]
        if needed:
            _NEEDED.append(self)

    def __str__(self) -> str:
        return self._text

    @property
    def attribute(self) -> str:
        """The last part of the name, as this Ray spells it. It may import Ray, so ask only inside a hook."""
        if len(self._places) > 1:
            self.exists()
        return self._places[0].attribute

    def get(self) -> Any:
        """The thing itself. It imports what it must, and raises `ImportError` or `AttributeError` if Ray lacks it."""
        while len(self._places) > 1:
            first = self._places[0]
            try:  # noqa: SIM105 - contextlib is slow to import
                self._settle_at(first, _imported(first.module))
            except ImportError:
                pass
            if len(self._places) > 1:  # it is not there, and a failed import is too slow to repeat for each task
                self._places = self._places[1:]
        [place] = self._places
        return getattr(place.owner_in(_imported(place.module)), place.attribute)

    def exists(self) -> bool:
        """Whether this Ray has it. Substitutes do not count."""
        try:
            self._check_itself()
        except (ImportError, AttributeError):
            return False
        return True

    def is_loaded(self) -> bool:
        """Whether the process has imported its module, so that `get` would import nothing."""
        return any(place.module in sys.modules for place in self._places)

    def of(self, instance: Any) -> Any:
        """The attribute of this name on one of Ray's objects."""
        return getattr(instance, self.attribute)

    def hook(self, wrap: Wrap, callback: Callable[..., Any], *, otherwise: Callable[[], None] | None = None) -> None:
        """Wrap it with a function of `startup.wrapping`, once its module is imported.

        On a Ray that lacks it, the substitutes are wrapped in the same way, unless `otherwise` is given to deal with
        them. If nothing serves, `on_lost_hook` hears of it.
        """

        def fall_back() -> None:
            if otherwise:
                otherwise()
            elif self._substitutes:
                for substitute in self._substitutes:
                    substitute.hook(wrap, callback)
            elif self._is_needed:
                for listener in _lost_hook_listeners:
                    listener(_refusal(self, "so a hook has no target"))

        self._when_resolved(lambda owner: wrap(owner, self.attribute, callback), fall_back)

    def when_missing(self, callback: Callable[[], None]) -> None:
        """Call back as soon as it is certain that this Ray lacks it."""
        self._when_resolved(lambda _owner: None, callback)

    def check(self) -> None:
        """Raise `ImportError` or `AttributeError` unless this Ray has it, or else all its substitutes."""
        if not self._substitutes:
            self._check_itself()
        elif not self.exists():
            for substitute in self._substitutes:
                substitute.check()

    def _check_itself(self) -> None:
        self.get()

    def _when_resolved(self, on_found: Callable[[Any], None], on_missing: Callable[[], None]) -> None:
        """Call `on_found` with the name's owner, or else `on_missing`, as Ray imports its own modules.

        It imports nothing itself, since an import of ours in the middle of Ray's could close a circle.
        """
        awaited = list(self._places)

        def rule_out(place: _Location) -> None:
            if place in awaited:
                awaited.remove(place)
                if not awaited:
                    on_missing()

        def module_imported(place: _Location, module: ModuleType) -> None:
            if self._settle_at(place, module):
                on_found(place.owner_in(module))
            else:
                rule_out(place)

        def package_imported(_package: ModuleType) -> None:
            # A module that is gone will never be imported, so nothing else would tell of it.
            for place in awaited.copy():
                if not _is_importable(place.module):
                    rule_out(place)

        for place in self._places:
            when_imported(place.module, functools.partial(module_imported, place))
        when_imported("ray.tune" if self.is_tunes else "ray", package_imported)

    def _settle_at(self, place: _Location, module: ModuleType) -> bool:
        """Whether this is its place: the first that was found to have it, whoever asked."""
        if place not in self._places or not hasattr(place.owner_in(module), place.attribute):
            return False
        self._places = [place]
        return True


class Member(Name):
    """An attribute that only instances have, or a keyword argument. `formerly` lists its earlier spellings.

    Neither can be found in a module, so the self-test looks for the word in a function that sets or takes it.
    """

    def __init__(
        self, function: Name | str, member: str, *, formerly: tuple[str, ...] = (), or_else: tuple[Name, ...] = ()
    ) -> None:
        self._function = Name(function, needed=False) if isinstance(function, str) else function
        place, *earlier = (f"{self._function.module}:{spelling}" for spelling in (member, *formerly))
        super().__init__(place, formerly=tuple(earlier), or_else=or_else)

    def _check_itself(self) -> None:
        import inspect

        words = _words_in(inspect.unwrap(self._function.get()).__code__)
        mentioned = [place for place in self._places if place.attribute in words]
        self._places = (mentioned or self._places)[:1]
        if not mentioned:
            raise AttributeError(f"{self._function} does not mention it")


class Message(Name):
    """A protobuf class, with the fields that are read from it. Of a field given as `new|old`, either will do."""

    def __init__(self, place: str, fields: str, *, formerly: tuple[str, ...] = (), outside: bool = False) -> None:
        super().__init__(place, formerly=formerly, outside=outside)
        self._fields = fields.split()

    def _check_itself(self) -> None:
        known = set(self.get().DESCRIPTOR.fields_by_name)
        missing = [field for field in self._fields if known.isdisjoint(field.split("|"))]
        if missing:
            raise AttributeError(f"it has no {', '.join(missing)}")


def self_test(*, tune: bool, outside: bool = False) -> None:
    """Raise `HarnessError` unless the installed Ray has every name that the probe, or a look from outside, needs.

    Tune's names count only with `tune`, since Tune is slow to import.
    """
    for name in _NEEDED:
        try:
            if name.outside == outside and (tune or not name.is_tunes):
                name.check()
        except (ImportError, AttributeError) as error:
            raise HarnessError(_refusal(name, error)) from error


def on_lost_hook(callback: Callable[[str], None]) -> None:
    """Report, in a sentence, each hook that finds nothing to wrap in the Ray that this process imports."""
    _lost_hook_listeners.append(callback)


def _words_in(code: CodeType) -> list[object]:
    """The names and constants that a function mentions, its inner functions included."""
    nested = [word for inner in code.co_consts if isinstance(inner, CodeType) for word in _words_in(inner)]
    return [*code.co_names, *code.co_varnames, *code.co_consts, *nested]


def _refusal(name: Name, detail: object) -> str:
    version = getattr(sys.modules.get("ray"), "__version__", "?")
    return f"Ray {version} cannot be observed: it lacks {name} ({detail})"


def _imported(module: str) -> ModuleType:
    return sys.modules.get(module) or importlib.import_module(module)


def _is_importable(module: str) -> bool:
    """Whether the module's file exists. None of the packages above it is imported to find out."""
    if module in sys.modules:
        return True
    package, *parts = module.split(".")
    folders = getattr(sys.modules.get(package), "__path__", None)
    for part in parts:
        spec = importlib.machinery.PathFinder.find_spec(part, list(folders or ()))
        if spec is None:
            return False
        folders = spec.submodule_search_locations
    return True
