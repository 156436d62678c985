"""The main job from end to end: prove what cancels, then run what is left on a large tensor."""

import textwrap
import time
from collections.abc import Callable

import numpy as np

import layoutir as lir


def show(title: str, thing: object) -> None:
    print(f"\n{title}\n{textwrap.indent(str(thing), '    ')}")


def prove() -> None:
    every_eighth = lir.IndexMap(lambda i: [i // 7, (i % 7) % 8])

    def unpack_then_pack(promise: int | None) -> lir.Chain:
        unpack = lir.Chain((4, 8)).inv_transform_layout(every_eighth, (25,), pad_value=promise)
        return unpack.transform_layout(every_eighth, pad_value=0)

    show("Unpack 25 values from rows of 8, then pack them again:", unpack_then_pack(0))
    promised, unpromised = (lir.prove_identity(unpack_then_pack(p)) for p in (0, None))
    show("With the promise that the padding holds 0:", promised)
    show("Without it:", unpromised)
    if (promised.status, unpromised.status) != ("proved", "refuted"):
        raise SystemExit("these verdicts are wrong")


def pack_with_numpy(x: np.ndarray, out: np.ndarray) -> None:
    n, c, h, w = x.shape
    whole, rest = divmod(c, 16)
    out[:, :whole] = x[:, : whole * 16].reshape(n, whole, 16, h, w).transpose(0, 1, 3, 4, 2)
    out[:, whole, :, :, :rest] = x[:, whole * 16 :].transpose(0, 2, 3, 1)
    out[:, whole, :, :, rest:] = 0


def best_time(work: Callable[[], object]) -> float:
    times = []
    for _ in range(7):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def run() -> None:
    x = np.random.default_rng(0).random((32, 100, 88, 89), np.float32)
    pack = lir.Chain(x.shape, "float32").transform_layout(lir.layouts.get("nChw16c"), pad_value=0)
    show(f"Pack {x.nbytes / 1e6:.0f} MB from NCHW into nChw16c:", pack)
    kernel = lir.compile(pack)
    y = kernel(x)
    expected, copy = np.empty_like(y), np.empty_like(x)
    pack_with_numpy(x, expected)
    if y.tobytes() != expected.tobytes():
        raise SystemExit("the kernel's result differs from NumPy's")
    rows = [
        ("layoutir, all cores", lambda: kernel(x, out=y), x.nbytes + y.nbytes),
        ("NumPy, one core", lambda: pack_with_numpy(x, expected), x.nbytes + y.nbytes),
        ("plain copy, one core", lambda: np.copyto(copy, x), 2 * x.nbytes),
    ]
    print("\nThe result matches NumPy's, byte for byte. Speed counts bytes read and written:")
    for name, work, traffic in rows:
        seconds = best_time(work)
        print(f"    {name:22}{seconds * 1e3:7.1f} ms{traffic / seconds / 1e9:7.1f} GB/s")


if __name__ == "__main__":
    prove()
    run()
