"""Where each tensor of a checkpoint lies. The safetensors library checks each file."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from layoutir.errors import LayoutError

SUFFIX, INDEX_SUFFIX = ".safetensors", ".safetensors.index.json"
METADATA, LENGTH_BYTES = "__metadata__", 8
# The format's names, in the order in which its library lays tensors out. That keeps them aligned.
DTYPES = {
    "U64": "uint64",
    "I64": "int64",
    "F64": "float64",
    "C64": "complex64",
    "F32": "float32",
    "U32": "uint32",
    "I32": "int32",
    "BF16": "bfloat16",
    "F16": "float16",
    "U16": "uint16",
    "I16": "int16",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "I8": "int8",
    "U8": "uint8",
    "F4": "float4_e2m1fn",
    "BOOL": "bool",
}
_MOST_INDEX_BYTES = 100 << 20


@dataclass(frozen=True)
class Stored:
    """A tensor of `size` bytes, from `start` in a file. Its dtype has the format's name."""

    dtype: str
    shape: tuple[int, ...]
    path: Path
    start: int
    size: int


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    tensors: dict[str, Stored]
    """File by file, in the order in which they lie."""
    metadata: dict[Path, dict[str, str] | None]
    """That of each file of tensors."""
    index: dict[str, Any] | None = None


def read_checkpoint(path: Path) -> Checkpoint:
    """From a file, an index of shards, or a folder with one of the two."""
    try:
        if path.is_dir():
            found = sorted(path.glob(f"*{INDEX_SUFFIX}")) or sorted(path.glob(f"*{SUFFIX}"))
            if len(found) != 1:
                raise LayoutError(f"{path} holds {len(found)} checkpoints; name a file or an index")
            (path,) = found
        return _sharded(path) if path.suffix.lower() == ".json" else _single(path)
    except OSError as error:
        raise LayoutError(
            f"cannot read {error.filename or path}: {error.strerror or error}"
        ) from None


def _single(path: Path) -> Checkpoint:
    try:
        from safetensors import SafetensorError, safe_open
    except ModuleNotFoundError:
        raise LayoutError(
            "this takes safetensors; run: pip install 'tvm-layoutir[safetensors]'"
        ) from None
    with path.open("rb") as file:
        try:
            safe_open(path, "numpy")
        except SafetensorError as error:
            raise LayoutError(
                f"{path} is truncated, inconsistent or no safetensors file ({error}); "
                "download or save it again"
            ) from None
        # The library does not tell where a tensor lies.
        header = json.loads(file.read(int.from_bytes(file.read(LENGTH_BYTES), "little")))
        metadata, base, tensors = header.pop(METADATA, None), file.tell(), {}
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        start, stop = entry["data_offsets"]
        tensors[name] = Stored(
            entry["dtype"], tuple(entry["shape"]), path, base + start, stop - start
        )
    return Checkpoint(path, tensors, {path: metadata})


def _index_in(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MOST_INDEX_BYTES:
        raise LayoutError(f"{path} is too large for an index of shards, at over 100 MiB")
    try:
        index = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise LayoutError(f"{path} is truncated, or no JSON ({error}); download it again") from None
    files = index.get("weight_map") if isinstance(index, dict) else None
    if not (files and isinstance(files, dict) and isinstance(index.get("metadata", {}), dict)):
        raise LayoutError(f"{path} has no `weight_map`; give the model's *{INDEX_SUFFIX}")
    for name, file in files.items():
        if not (isinstance(file, str) and file.isprintable() and Path(file).name == file):
            raise LayoutError(f"{path} puts `{name}` in {file!r}, which is no file beside it")
    return dict(index)


def _sharded(path: Path) -> Checkpoint:
    index = _index_in(path)
    whole, files = Checkpoint(path, {}, {}, index), index["weight_map"]
    for file in sorted(set(files.values())):
        shard = _single(path.parent / file)
        for name in (name for name in shard.tensors if files.get(name) != file):
            raise LayoutError(
                f"{file} holds `{name}`, but {path} does not say so; they are inconsistent"
            )
        whole.tensors.update(shard.tensors)
        whole.metadata.update(shard.metadata)
    for name in (name for name in files if name not in whole.tensors):
        raise LayoutError(
            f"{path} puts `{name}` in {files[name]}, which lacks it; they are inconsistent"
        )
    return whole
