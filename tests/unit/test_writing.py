import tempfile

import pytest

from placement_checks.evidence import writing


@pytest.fixture(autouse=True)
def temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_a_spare_folder_keeps_what_was_written(tmp_path):
    spare = writing.in_spare_folder(lambda folder: writing.write_text(folder / "result", "whole"))
    assert (spare.parent, (spare / "result").read_text()) == (tmp_path, "whole")


def test_a_spare_folder_that_does_not_take_it_all_is_removed(tmp_path):
    def write_half(folder):
        (folder / "half").touch()
        raise OSError("no room")

    with pytest.raises(OSError, match="no room"):
        writing.in_spare_folder(write_half)
    assert not list(tmp_path.iterdir())
