import gc
import itertools
import os
from collections import defaultdict

import pytest

# The workers keep every core busy, so a pool's idle threads must not spin.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("TVM_THREAD_POOL_SPIN_COUNT", "0")

# Its claims are data for test_compatibility.py, and one is false.
collect_ignore = ["released"]


def pytest_collection_modifyitems(items):
    """Of a test marked `thinned(n)`, every nth case runs, unless all are asked for."""
    counts = defaultdict(itertools.count)

    def runs(item):
        mark = item.get_closest_marker("thinned")
        return not mark or (mark.args[0] and next(counts[item.function]) % mark.args[0] == 0)

    if not os.environ.get("EVERY_CASE"):
        items[:] = filter(runs, items)


def pytest_collection_finish():
    """Spare the collector the millions of objects that PyTorch and transformers have made."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True, scope="session")
def own_kernel_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LAYOUTIR_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
        yield
