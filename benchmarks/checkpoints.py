"""`layoutir convert` on a large checkpoint, beside a copy of the file. It needs thrice its size."""

from __future__ import annotations

import argparse
import filecmp
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import measure

RULES = """
def interleave_halves(w: Tensor[(rows, d), "bfloat16"]):
    return reshape(transpose(reshape(w, (-1, 2, 64, d)), (0, 2, 1, 3)), (rows, d))

@converts("*.q", "*.k", "*.v", to="*.qkv")
def fuse(
    q: Tensor[(4 * n, d), "bfloat16"], k: Tensor[(n, d), "bfloat16"], v: Tensor[(n, d), "bfloat16"]
):
    return concat([interleave_halves(q), interleave_halves(k), v])

@converts("*.o", to=["*.o0", "*.o1"])
def shard(x: Tensor[(n, 2 * d), "bfloat16"]):
    return split(x, 2, axis=1)

@converts("*.gate")
@converts("*.up")
@converts("*.down")
def to_marlin(x: Tensor[(16 * rows, 8 * tiles), "int32"]):
    return reshape(convert(x, "awq-gemm-int4", "marlin-int4", (16 * rows, 64 * tiles)), (rows, -1))
"""
# A layer as in an 8B Llama, with 4-bit weights in its MLP. Every tensor is converted.
LAYER = {
    **dict.fromkeys("oq", ("BF16", 4096, 4096)),
    **dict.fromkeys("kv", ("BF16", 1024, 4096)),
    **dict.fromkeys(("gate", "up"), ("I32", 4096, 1792)),
    "down": ("I32", 14336, 512),
}
_BYTES = {"I32": 4, "BF16": 2}


def write_checkpoint(path: Path, size: float) -> int:
    """In the order that the safetensors library uses. Gives the number of tensors."""
    sizes = {name: _BYTES[dtype] * rows * columns for name, (dtype, rows, columns) in LAYER.items()}
    layers = range(max(round(size / sum(sizes.values())), 1))
    header, end = {}, 0
    for _, name, kind in sorted(
        (-_BYTES[x[0]], f"{k}.{kind}", kind) for k in layers for kind, x in LAYER.items()
    ):
        dtype, *shape = LAYER[kind]
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [end, end := end + sizes[kind]],
        }
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    noise = measure.random_buffer((max(sizes.values()) + len(header),), "uint8")
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for k, name in enumerate(header):
            file.write(noise[k : k + sizes[name.partition(".")[2]]].data)
    return len(header)


def timed(*command: str | Path) -> tuple[float, int]:
    """The seconds that it takes, and its peak of resident memory in MiB."""
    os.sync()
    start, process = time.perf_counter(), subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=10)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", help="where the files go; by default, the temporary folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        source, target, back = (Path(folder, f"{x}.safetensors") for x in ("in", "out", "back"))
        (rules := Path(folder, "rules.lir")).write_text(RULES)
        count = write_checkpoint(source, arguments.gigabytes * 1e9)
        print(f"{measure.cpu_name()}: {count} tensors, {source.stat().st_size / 1e9:.1f} GB")
        convert = [sys.executable, "-m", "layoutir", "convert", rules]
        copy = ["cp", "--reflink=never", source, target]
        commands = {
            "cp": copy,
            "cp, then sync": ["sh", "-c", '"$@" && sync "$4"', "sh", *copy],
            "convert, with compiling": [*convert, source, "-o", target],
            "convert": [*convert, source, "-o", target],
        }
        runs: dict[str, list[tuple[float, int]]] = {name: [] for name in commands}
        for run in range(arguments.runs):
            os.environ["LAYOUTIR_CACHE_DIR"] = f"{folder}/kernels{run}"
            for name, command in commands.items():
                target.unlink(missing_ok=True)
                runs[name].append(timed(*command))
        runs["convert --inverse, with compiling"] = [
            timed(*convert, target, "-o", back, "--inverse")
        ]
        if not filecmp.cmp(source, back, shallow=False):
            raise SystemExit("the checkpoint did not come back")
    plain = statistics.median(seconds for seconds, _ in runs["cp"])
    for name, own in runs.items():
        seconds, peak = statistics.median(x for x, _ in own), max(x for _, x in own)
        each = ", ".join(f"{x:.1f}" for x, _ in own)
        print(f"{name:36}{plain / seconds:6.2f} of cp {peak:6} MiB   ({each} s)")


if __name__ == "__main__":
    main()
