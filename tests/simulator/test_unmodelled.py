"""Code that looks for the driver natively is noticed and named, and code that is only loaded is not."""

import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_checks.simulator import unmodelled

NEWS = "(lambda news: news and news[1])(__import__('placement_checks').startup.unmodelled_uses[0]())"
SOURCE = """
#include <dlfcn.h>
int has_gpu(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    return driver && dlsym(driver, "cuInit");
}
#ifdef EAGER
__attribute__((constructor)) static void begin(void) { has_gpu(); }
#endif
int main(void) { return has_gpu(); }
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder for the import path, with the native parts of a package `boosting`."""
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    folder = tmp_path_factory.mktemp("native")
    (folder / "boosting").mkdir()
    (folder / "source.c").write_text(SOURCE)
    for options in [
        "-o program",
        "-shared -fPIC -DEAGER -o boosting/eager.so",
        "-shared -fPIC -Wl,-soname,libcuda.so.1 -o driver.so",
        "-shared -fPIC -Wl,--no-as-needed driver.so -o boosting/linked.so",
    ]:
        subprocess.run(["cc", "source.c", *options.split(), "-ldl"], cwd=folder, check=True)
    return folder


def test_a_library_is_named_once_it_looks_and_not_for_being_loaded(start, built):
    user, bystander = start(PYTHONPATH=str(built)), start(PYTHONPATH=str(built))
    for ask in (user, bystander):
        assert ask(f"bool(library := ctypes.CDLL('{built}/boosting/eager.so')), {NEWS}") == (True, None)
    assert user("library.has_gpu()") == 0
    user("bool(ctypes.CDLL('libm.so.6'))")  # a later load must not wipe the look out
    assert user(NEWS).startswith("boosting looked for a GPU")
    assert (user(f"library.has_gpu(), {NEWS}"), bystander(NEWS)) == ((0, None), None)


def test_a_library_that_cannot_load_without_the_driver_is_named(start, built):
    ask = start(PYTHONPATH=str(built))
    assert ask(f"ctypes.CDLL('{built}/boosting/linked.so')") == "OSError"
    assert ask(NEWS).startswith("boosting ")


def test_a_native_program_counts_for_the_python_that_started_it(start, built):
    ask = start()
    assert ask(f"os.system('{built}/program')") == 0
    assert ask(NEWS).startswith("native code ")


def test_a_task_that_ends_while_the_polling_thread_names_the_library_reports_the_look_itself(monkeypatch):
    is_naming, may_finish = threading.Event(), threading.Event()

    def libraries():
        if threading.current_thread() is not threading.main_thread():
            is_naming.set()
            may_finish.wait(30)
        return ["boosting"]

    monkeypatch.setattr(unmodelled, "_libraries_that_know_cuda", libraries)
    lookout = unmodelled.Lookout()
    lookout.note(None)
    with ThreadPoolExecutor(1) as poller:
        polled = poller.submit(lookout.news)
        assert is_naming.wait(30)
        at_the_tasks_end = lookout.news()
        may_finish.set()
    assert at_the_tasks_end[1].startswith("boosting looked")
    assert polled.result() is None


def test_a_fork_answers_for_itself(start):
    ask = start()
    look = "[__import__('_ctypes').dlopen('libcuda.so.1')]"
    assert ask(f"(os.wait(), {NEWS})[1] if os.fork() else {look}") == "OSError"
    assert ask(NEWS).startswith("native code ")
    assert ask("os._exit(0)") is None


@pytest.mark.parametrize("wanted", ["cuMemAlloc_v2", "_handle"])
def test_what_the_simulated_libcuda_lacks_names_the_caller(start, wanted):
    ask = start()
    assert ask(f"retain(0), rows(0), hasattr(cuda(os.RTLD_NOLOAD), '{wanted}'), {NEWS}")[-1] is None
    ask(f"eval('hasattr(library, \"{wanted}\")', {{'__name__': 'numba.cuda', 'library': cuda()}})")
    assert ask(NEWS).startswith("numba ")


def test_a_python_without_memfd_create_notices_a_look_too(start):
    """As conda's are. A fork makes its marker anew."""
    ask = start()
    ask("delattr(os, 'memfd_create') if hasattr(os, 'memfd_create') else None")
    look = "[__import__('_ctypes').dlopen('libcuda.so.1')]"
    assert ask(f"os.wait() and None if os.fork() else {look}") == "OSError"
    assert ask(NEWS).startswith("native code ")
    assert ask("os._exit(0)") is None
