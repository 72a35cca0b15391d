"""Makes the probe's hooks fail. It stands where a user's `sitecustomize` would, so it runs just after the probe starts.

It has no list of hooks. It finds those of `wrapping` and `import_hooks` in the process, and reads from the source what
the probe hands to Python itself: exit handlers, fork handlers, threads and finalizers.

SABOTAGE is JSON. `only` names one hook, or is null for all. With `when` as "before" a hook fails at once, and with
"after" it first does its work. `log` is a file that gets a line for each hook that is found, and for each failure.
`handed_over` lists the methods that Python itself calls.
"""

import functools
import gc
import importlib
import json
import os
import types

from placement_checks.startup import import_hooks, wrapping

ORDERS = json.loads(os.environ["SABOTAGE"])
logged = set()


class SabotageError(Exception):
    pass


def log(what, hook):
    if (what, hook) not in logged:
        logged.add((what, hook))
        with open(ORDERS["log"], "a") as file:
            file.write(f"{what} {hook}\n")


def failing(hook, function, when=ORDERS["when"]):
    log("found", hook)
    if ORDERS["only"] not in (None, hook):
        return function

    def fail(*arguments, **keywords):
        if when == "after":
            function(*arguments, **keywords)
        log("failed", hook)
        raise SabotageError(hook)

    return fail


def name_of(function):
    while isinstance(function, functools.partial):
        function = function.func
    return function.__qualname__.replace("<locals>.", "")


def break_wrapper(wrapper):
    cells = dict(zip(wrapper.__code__.co_freevars, wrapper.__closure__, strict=True))
    cell = cells.get("replacement") or cells["observer"]
    cell.cell_contents = failing(f"{cells['name'].cell_contents}:{name_of(cell.cell_contents)}", cell.cell_contents)


def install(owner, name, original, wrapper, install=wrapping._install):
    if original is not None:
        break_wrapper(wrapper)
    install(owner, name, original, wrapper)


def notify(name, callback, *arguments, notify=import_hooks._notify):
    if not getattr(callback, "__module__", "").startswith("placement_checks.simulator"):
        # Failing at once, they would leave no other hook to break.
        when = ORDERS["when"] if ORDERS["only"] else "after"
        callback = failing(f"import:{name}:{name_of(callback)}", callback, when)
    notify(name, callback, *arguments)


def break_method(module, owner, method):
    """In place, since Python already holds it. A guard that decorates it stays."""
    function = vars(getattr(importlib.import_module(module), owner))[method]
    function = getattr(function, "__wrapped__", function)
    sound = types.FunctionType(function.__code__, function.__globals__, argdefs=function.__defaults__)
    name = f"sabotaged_{owner}_{method}"
    function.__globals__[name] = failing(f"python:{owner}.{method}", sound)
    function.__code__ = eval(f"lambda *arguments, **keywords: {name}(*arguments, **keywords)").__code__


if wrapping.are_faults_recorded():
    for found in gc.get_objects():
        if type(found) is types.FunctionType and found.__globals__ is vars(wrapping) and "__wrapped__" in vars(found):
            break_wrapper(found)
    wrapping._install, import_hooks._notify = install, notify
    for place in ORDERS["handed_over"]:
        break_method(*place)
