"""Counts of CUDA kernels beside TVM's own schedules, or a folder that times them on a GPU."""

from __future__ import annotations

import argparse
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import layoutir as lir
from benchmarks import measure, peers, stock_cuda, workloads
from benchmarks.workloads import Workload
from layoutir.arith import expr as ex


def _figures(counts: Any, ways: int) -> tuple[float, float, int]:
    return counts.load_efficiency, counts.store_efficiency, ways


def report(cases: Sequence[Workload], arch: str) -> bool:
    """Gives whether every case meets its targets."""
    columns: dict[str, list[tuple[float, float, int]]] = {
        "layoutir": [],
        **{n: [] for n in stock_cuda.SCHEDULES},
    }
    heads = "".join(f"{f'{name}: load store ways':>27}" for name in columns)
    print(f"{'':42}{heads}  registers spills shared")
    missed = []
    for case in cases:
        cost = lir.compile(case.chain, "cuda", arch=arch).cost()
        found = {"layoutir": _figures(cost, cost.bank_conflicts)}
        for name in stock_cuda.SCHEDULES:
            if traffic := stock_cuda.traffic_of(case.chain, name):
                found[name] = _figures(traffic, traffic.ways)
        cells = [
            "{:16.2f}{:6.2f}{:5}".format(*found[n]) if n in found else f"{'-':>27}" for n in columns
        ]
        resources = f"{cost.registers!s:>11}{cost.spills!s:>7}{cost.shared_bytes!s:>7}"
        print(f"{case.name:42}{''.join(cells)}{resources}", flush=True)
        for name, figures in found.items():
            columns[name].append(figures)
        loads, stores = case.sector_targets
        if (
            cost.load_efficiency < loads
            or cost.store_efficiency < stores
            or cost.bank_conflicts > 1
            or cost.spills
        ):
            missed.append(case.name)
    for name, rows in columns.items():
        loads, stores, ways = zip(*rows, strict=True) if rows else ([1], [1], [])
        print(
            f"{name}, {len(rows)} cases: "
            f"loads {measure.geomean(loads):.2f} (lowest {min(loads):.2f}), "
            f"stores {measure.geomean(stores):.2f} ({min(stores):.2f}), "
            f"{sum(n > 1 for n in ways)} with bank conflicts"
        )
    print(f"short of their targets: {', '.join(missed) or 'none'}")
    return not missed


def write_folder(cases: Sequence[Workload], folder: Path) -> None:
    entries = []
    for number, case in enumerate(cases):
        mapping = case.index_map

        def tree(node: ex.Expr, args: list[Any], params: Any = mapping.params) -> Any:
            if args:
                return [node.op, *args]
            return node.leaf if node.op == "const" else ["index", params.index(node)]

        lir.compile(case.chain, "cuda").export(folder, name := f"case{number}")
        entries.append(
            {
                "name": name,
                "title": case.name,
                "itemsize": np.dtype(case.dtype).itemsize,
                "logical": case.shape,
                "physical": mapping.map_shape(case.shape),
                "unpacks": case.unpacks,
                "map": ex.fold(mapping.outputs, tree),
                "tiling": peers.tiling_of(case),
            }
        )
    (folder / "cases.json").write_text(json.dumps(entries, default=int))
    shutil.copy(Path(__file__).with_name("on_gpu.py"), folder / "run.py")
    print(f"on a machine with a GPU, nvcc and PyTorch, run: python {folder / 'run.py'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", default="", help="cases whose name matches")
    parser.add_argument("--arch", default="sm_80")
    parser.add_argument("--write", metavar="FOLDER", type=Path, help="write the folder for a GPU")
    arguments = parser.parse_args()
    cases = [*workloads.packs(), *workloads.transposes()]
    cases = [case for case in cases if re.search(arguments.only, case.name)]
    if not cases:
        parser.error("no case has such a name")
    if arguments.write:
        write_folder(cases, arguments.write)
    elif not report(cases, arguments.arch):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
