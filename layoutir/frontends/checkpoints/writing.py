"""The files of a converted checkpoint: their names and headers, and the place of each tensor."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from layoutir.errors import LayoutError
from layoutir.frontends.checkpoints.jobs import Job
from layoutir.frontends.checkpoints.reading import (
    DTYPES,
    LENGTH_BYTES,
    METADATA,
    SUFFIX,
    Checkpoint,
    Stored,
)

_RANKS = {dtype: rank for rank, dtype in enumerate(DTYPES)}


@dataclass(frozen=True)
class Output:
    tensors: dict[str, Stored]
    heads: dict[Path, bytes]
    """What each file starts with. An index comes last, and has nothing more."""


def _places(source: Checkpoint, path: Path) -> tuple[dict[Path, Path], Path | None]:
    """The file that takes the tensors of each old one, and the new index."""
    shards = list(source.metadata)
    if path.suffix.lower() == ".json":
        stem = path.name.partition(SUFFIX)[0].removesuffix(path.suffix)
        names = (f"{stem}-{k + 1:05}-of-{len(shards):05}{SUFFIX}" for k in range(len(shards)))
        return {old: path.parent / name for old, name in zip(shards, names, strict=True)}, path
    if path.is_dir() or (source.index and path.suffix.lower() != SUFFIX):
        return {
            old: path / old.name for old in shards
        }, path / source.path.name if source.index else None
    return dict.fromkeys(shards, path), None


def _metadata(source: Checkpoint, files: Sequence[Path]) -> dict[str, str] | None:
    given, joined = (
        [x for file in files if (x := source.metadata[file]) is not None],
        dict[str, str](),
    )
    for key, value in (item for metadata in given for item in metadata.items()):
        if joined.setdefault(key, value) != value:
            raise LayoutError(f"the shards differ in their metadata `{key}`; give -o a folder")
    return joined if given else None


def _head(tensors: dict[str, Stored], metadata: dict[str, str] | None) -> bytes:
    entries = {
        name: {"dtype": x.dtype, "shape": x.shape, "data_offsets": [x.start, x.start + x.size]}
        for name, x in tensors.items()
    }
    header = entries if metadata is None else {METADATA: metadata, **entries}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode(
        errors="backslashreplace"
    )
    text += b" " * (-len(text) % LENGTH_BYTES)
    return len(text).to_bytes(LENGTH_BYTES, "little") + text


def lay_out(source: Checkpoint, jobs: Sequence[Job], path: Path, kept: Sequence[Path]) -> Output:
    """A result goes to the shard of its rule's first tensor. No file may be one of those `kept`."""
    (places, index), taken = _places(source, path), {name for job in jobs for name in job.sources}
    made = {name: x for name, x in source.tensors.items() if name not in taken}
    for job in jobs:
        for name, move in zip(job.targets, job.recipe.moves, strict=True):
            made[name] = Stored(
                move.dtype, move.shape, source.tensors[job.sources[0]].path, 0, move.size
            )
    order = sorted(made, key=lambda name: (_RANKS.get(made[name].dtype, len(_RANKS)), name))
    output = Output({}, {})
    for file in dict.fromkeys(places.values()):
        own, end = dict[str, Stored](), 0
        for name in (name for name in order if places[made[name].path] == file):
            own[name], end = replace(made[name], path=file, start=end), end + made[name].size
        if own:
            olds = [old for old in places if places[old] == file]
            output.heads[file] = head = _head(own, _metadata(source, olds))
            output.tensors.update(
                {name: replace(x, start=len(head) + x.start) for name, x in own.items()}
            )
    if index:
        old = source.index or {}
        total = {"total_size": sum(x.size for x in made.values())}
        files = {name: output.tensors[name].path.name for name in sorted(made)}
        new = old | {"metadata": old.get("metadata", {}) | total, "weight_map": files}
        output.heads[index] = f"{json.dumps(new, indent=2)}\n".encode()
    for file in filter(os.path.exists, output.heads):
        for other in (other for other in kept if os.path.samefile(file, other)):
            raise LayoutError(f"the output would overwrite {other}; give -o another name")
    return output
