"""The disk cache: hits, keys, damage, privacy and its size."""

import os
import pickle

import numpy as np
import pytest

import layoutir as lir
from layoutir import Chain, toolchain
from layoutir.targets import cache
from layoutir.targets.cpu import building, loading
from tests.support.kernels import needs

pytestmark = needs("cc")
X = np.arange(12, dtype="float32").reshape(3, 4)
CHAIN = Chain(X.shape).transpose()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYOUTIR_CACHE_DIR", str(tmp_path / "kernels"))
    return tmp_path / "kernels"


@pytest.fixture
def is_rebuilt(folder, monkeypatch):
    builds, real = [], building.program_for
    monkeypatch.setattr(building, "program_for", lambda *job: builds.append(job) or real(*job))

    def run(chain=CHAIN):
        builds.clear()
        assert lir.compile(chain)(X).tobytes() == chain.reference(X).tobytes()
        return bool(builds)

    return run


def test_the_key_holds_chain_cpu_and_versions(is_rebuilt, folder, monkeypatch):
    assert is_rebuilt() and not is_rebuilt()
    assert folder.stat().st_mode & 0o077 == 0
    assert [is_rebuilt(CHAIN.pad([(0, 1)] * 2, v)) for v in (0.0, -0.0, 0)] == [True, True, False]
    monkeypatch.setattr(loading, "fingerprint", lambda: "another CPU")
    assert is_rebuilt()
    monkeypatch.setattr(cache, "_versions", lambda: b"another release")
    assert is_rebuilt()


def test_a_damaged_entry_is_rebuilt(is_rebuilt, folder):
    is_rebuilt(CHAIN.flip(0))
    other = next(folder.iterdir())
    is_rebuilt()
    (entry,) = set(folder.iterdir()) - {other}
    kernel, good = lir.compile(CHAIN), entry.read_bytes()
    flipped = good[:5000] + bytes([good[5000] ^ 1]) + good[5001:]
    for damaged in (b"", good[: len(good) // 2], flipped, other.read_bytes()):
        entry.write_bytes(damaged)
        assert is_rebuilt() and not is_rebuilt()
    assert np.array_equal(kernel(X), X.T)


def test_code_that_others_could_write_is_not_loaded(is_rebuilt, folder):
    is_rebuilt()
    next(folder.iterdir()).chmod(0o666)
    assert is_rebuilt()
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="chmod 700"):
        assert is_rebuilt()


def test_kernels_need_no_cache_and_no_linker(is_rebuilt, folder, monkeypatch):
    folder.write_text("not a folder")
    assert is_rebuilt() and is_rebuilt()
    monkeypatch.setenv("LAYOUTIR_CACHE_DIR", "")
    monkeypatch.setattr(toolchain, "c_compiler", lambda: None)
    assert is_rebuilt(Chain(("n", 4)).transpose())


def test_trimming_drops_the_oldest_entries_and_nothing_else(folder):
    for age in range(4):
        cache.store(str(age), bytes(1000))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    (folder / "mine.kernel").write_bytes(bytes(5000))
    assert cache.load("2")
    cache.trim(folder, 1500)
    assert [bool(cache.load(str(age))) for age in range(4)] == [False, False, True, False]
    assert (folder / "mine.kernel").exists()


def test_a_pickled_kernel_keeps_its_settings():
    kernel = pickle.loads(pickle.dumps(lir.compile(CHAIN, threads=2, verify=True)))
    assert np.array_equal(kernel(X), X.T) and (kernel.threads, kernel.verified) == (2, True)
