"""Python runs this at start-up in every process of a run, because the harness has put its folder on `PYTHONPATH`.

It installs what the run's variables ask for (see `placement_checks.startup`): the user's folders, the simulator, and
then the probe. If one of them fails, the journal is marked so that the run cannot pass, and the job goes on. Last, it
runs any other `sitecustomize`, which it hides by coming first on the path.

A run's children may be on any Python, so this file keeps to what even Python 2 can read. The harness is the process
that the user started.
"""

import os
import sys

_HERE = os.path.dirname(__file__)
if os.path.basename(_HERE) == "sitecustomize":  # it travels to a cluster as a package
    _HERE = os.path.dirname(_HERE)

# The path can hold this file twice, and only the first copy is to install anything.
if sys.version_info >= (3, 10) and "placement_checks.startup" not in sys.modules:
    if os.path.basename(_HERE) == "site":  # on a cluster this file travels alone, and the package is on the path
        import importlib.util

        # By path, because a worker may run in a virtual environment that lacks the package.
        _file = os.path.join(os.path.dirname(os.path.dirname(_HERE)), "__init__.py")
        _spec = importlib.util.spec_from_file_location("placement_checks", _file)
        if _spec and _spec.loader:
            sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
            _spec.loader.exec_module(sys.modules[_spec.name])
    from placement_checks import startup

    _is_early = False
    if os.environ.get(startup.NODE_FOLDERS_VARIABLE):
        # This is a worker on an existing cluster. If it ends up without a probe, Ray's tables tell the driver so.
        _prefix = os.environ.pop(startup.NODE_FOLDERS_VARIABLE)
        try:
            from placement_checks.startup import shipped

            if shipped.settle_in(_prefix):
                from placement_checks.run.cluster import early_worker

                early_worker.install(_prefix, os.environ[startup.PROBE_VARIABLE])
                _is_early = True
        except Exception:
            os.environ.pop(startup.PROBE_VARIABLE, None)

    # A process can start with a run's variables after the run, or on another machine. It is then left alone.
    _run_folder = os.environ.get(startup.PROBE_VARIABLE, "")
    _machine = os.environ.get(startup.SIMULATOR_VARIABLE, "")
    _journal = os.path.join(_run_folder, startup.JOURNAL_FILE)
    _has_run = bool(_run_folder) and (_is_early or os.path.isdir(_run_folder))
    try:
        if os.environ.get(startup.FOLDERS_VARIABLE):  # the user's code needs these, observed or not
            from placement_checks.startup import user_folders

            user_folders.add(user_folders.listed(os.environ[startup.FOLDERS_VARIABLE]))
        if os.path.isdir(_machine):
            from placement_checks.simulator import install

            install.install(_machine)
    except Exception as error:  # the job will miss its modules or its cards, so the user must hear why
        sys.stderr.write("placement-checks: this Python could not be set up: " + repr(error) + "\n")
        if _has_run:
            startup.mark(_journal)
    if _has_run:
        try:
            from placement_checks.observe.probe import installation
            from placement_checks.startup import wrapping

            if not _is_early:  # its folder has yet to be made
                wrapping.end_with(_run_folder)
            _probe = installation.install(_run_folder)
            if os.environ.get(startup.SCRIPT_VARIABLE):
                from placement_checks.run.launch import script

                wrapping.observe("the script", script.install, _probe, _run_folder, os.environ[startup.SCRIPT_VARIABLE])
        except Exception:  # as when a file on the path shadows a module of the standard library
            startup.mark(_journal)
    elif (_run_folder or _machine) and not (os.path.isdir(_machine) or os.environ.get(startup.FOLDERS_VARIABLE)):
        for _name in [name for name in sys.modules if name.partition(".")[0] == "placement_checks"]:
            del sys.modules[_name]  # the job may want its own release of the package

# Import the next `sitecustomize` on the path, with this one out of the way.
if _HERE in sys.path:
    _position, _itself = sys.path.index(_HERE), sys.modules.pop(__name__)
    del sys.path[_position]
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise
    finally:
        sys.path.insert(_position, _HERE)
        sys.modules.setdefault(__name__, _itself)
