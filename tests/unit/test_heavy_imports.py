import gc
import sys
import weakref

import pytest

from placement_checks.startup import heavy_imports


class Model:
    def __init__(self):
        self.itself = self


def test_the_collector_rests_during_the_import_and_then_still_frees_what_the_user_made_before(tmp_path, monkeypatch):
    (tmp_path / "heavy_library.py").write_text("import gc; was_collecting = gc.isenabled()")
    monkeypatch.syspath_prepend(tmp_path)
    model = Model()
    reference = weakref.ref(model)
    heavy_imports.load("heavy_library")
    assert (sys.modules.pop("heavy_library").was_collecting, gc.isenabled()) == (False, True)
    del model
    gc.collect()
    assert reference() is None


def test_a_failed_import_leaves_the_collector_running():
    with pytest.raises(ImportError):
        heavy_imports.load("no_such_library")
    assert gc.isenabled()
