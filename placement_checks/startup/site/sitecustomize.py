"""Python runs this at start-up in every process of a run. It then hands over to any `sitecustomize` that it hides.

A run's children may be on any Python, so this file keeps to what even Python 2 can read.
"""

import os
import sys

_HERE = os.path.dirname(__file__)
if os.path.basename(_HERE) == "sitecustomize":  # it travels to a cluster as a package
    _HERE = os.path.dirname(_HERE)

# The path can hold this file twice.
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

    if os.environ.get(startup.NODE_FOLDERS_VARIABLE):
        from placement_checks.startup import shipped

        if shipped.settle_in(os.environ.pop(startup.NODE_FOLDERS_VARIABLE)):
            from placement_checks.run.cluster import early_worker

            early_worker.install(os.environ[startup.PROBE_VARIABLE])
    if os.environ.get(startup.FOLDERS_VARIABLE):
        from placement_checks.startup import user_folders

        user_folders.add(user_folders.listed(os.environ[startup.FOLDERS_VARIABLE]))
    if os.environ.get(startup.SIMULATOR_VARIABLE):
        from placement_checks.simulator import install

        install.install(os.environ[startup.SIMULATOR_VARIABLE])
    _run_folder = os.environ.get(startup.PROBE_VARIABLE)
    if _run_folder:
        try:
            from placement_checks.observe import probe, secret_probe, work_probe

            _probe = probe.install(_run_folder)
            work_probe.install(_probe)
            secret_probe.install(_probe)
        except Exception:  # as when a file on the path shadows a module of the standard library
            startup.mark(os.path.join(_run_folder, startup.JOURNAL_FILE))
        else:
            if os.environ.get(startup.SCRIPT_VARIABLE):
                from placement_checks.run.launch import script

                script.install(_probe, _run_folder, os.environ[startup.SCRIPT_VARIABLE])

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
