"""The code that is sent to a node which does not have this package."""

import subprocess
import sys

from placement_checks.inspection import cluster


def test_the_survey_imports_from_what_is_sent_alone(tmp_path):
    archive = tmp_path / "survey.zip"
    archive.write_bytes(cluster._survey_code())
    program = "import sys; sys.path.insert(0, sys.argv[1]); import placement_checks.observe.survey"
    subprocess.run([sys.executable, "-I", "-S", "-c", program, archive], check=True, cwd=tmp_path, timeout=60)
