"""The command lines of this package's own Python processes."""

import subprocess
from pathlib import Path

from placement_checks.startup import programs


def test_a_file_in_the_working_folder_does_not_shadow_the_standard_library(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    command = programs.running("import json; print(json.dumps(sys.argv[1:]))", Path("a b"), 2)
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == '["a b", "2"]\n'


def test_a_modules_main_is_called_with_the_arguments():
    assert subprocess.check_output(programs.main_of("json.tool", "--compact"), input="[1, 2]", text=True) == "[1,2]\n"
