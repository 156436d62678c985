"""The benchmark's cases as chains.

`cases/transposes57.csv` restates the shapes and permutations of HPTT's benchmark (Springer, Su and
Bientinesi, 2017) in NumPy's axis order. `cases/packs.csv` holds blocked, padded and narrow layouts.
"""

from __future__ import annotations

import csv
from dataclasses import dataclass
from pathlib import Path

import layoutir as lir


@dataclass(frozen=True)
class Workload:
    name: str
    chain: lir.Chain


def _rows(name: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / "cases" / name).open(newline="") as file:
        return list(csv.DictReader(file))


def _ints(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split()))


def transposes() -> list[Workload]:
    return [
        Workload(
            f"{row['case']}: {row['numpy_shape']} by {row['numpy_axes']}",
            lir.Chain(_ints(row["numpy_shape"]), "float32").transpose(_ints(row["numpy_axes"])),
        )
        for row in _rows("transposes57.csv")
    ]


def packs() -> list[Workload]:
    found = []
    for row in _rows("packs.csv"):
        pack = lir.Chain(_ints(row["shape"]), row["dtype"]).transform_layout(row["index_map"], 0)
        found.append(Workload(row["name"], pack if row["direction"] == "pack" else pack.inverse()))
    return found
