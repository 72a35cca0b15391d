"""Other releases of Ray, which a run can use in place of the installed one, for `--ray` and `bisect`.

- `cache` installs a release into the user's cache, and gives the variables under which a Python imports it.
- `packages` runs pip, to list the releases and to install one.
"""

from placement_checks.releases.cache import Release, install
from placement_checks.releases.packages import UnavailableRayError, offered

__all__ = ["Release", "UnavailableRayError", "install", "offered"]
