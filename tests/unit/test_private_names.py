import re
from pathlib import Path

import placement_checks

PACKAGE = Path(placement_checks.__file__).parent
PRIVATE = re.compile(r"\bray\.(\w+\.)*_[a-z]|\bray\.(experimental|core)\b|__ray_\w+__|\b_(node_ip_address|temp_dir)\b")


def test_rays_private_names_stand_only_in_the_table():
    users = {str(path.relative_to(PACKAGE)) for path in PACKAGE.rglob("*.py") if PRIVATE.search(path.read_text())}
    assert users == {"ray_internals/names.py"}
