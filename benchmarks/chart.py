"""The chart in the docs: one dot for each large case, and a bar at each contender's geomean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from benchmarks.measure import geomean
from layoutir.files import replacing


def draw(
    suites: Mapping[str, Sequence[Mapping[str, float]]],
    contenders: Sequence[str],
    title: str,
    path: Path,
) -> None:
    figure = Figure((9, 3), layout="constrained")
    panels = figure.subplots(1, len(suites), sharex=True, squeeze=False)[0]
    for panel, (suite, cases) in zip(panels, suites.items(), strict=True):
        for name in contenders:
            if shares := [case[name] for case in cases if name in case]:
                label = f"{name} ({len(shares)})\n{geomean(shares):.2f}"
                panel.barh(
                    label, geomean(shares), color="#5b9bd5" if name == contenders[0] else "#c8c8c8"
                )
                panel.plot(shares, [label] * len(shares), ".", color="black", alpha=0.4)
        panel.axvline(1, color="black", linewidth=0.8, linestyle=":")
        panel.invert_yaxis()
        panel.set(title=suite, xlabel="share of the roof")
    figure.suptitle(title)
    with replacing(path) as draft, rc_context({"svg.fonttype": "none", "svg.hashsalt": "chart"}):
        figure.savefig(draft, metadata={"Date": None, "Creator": None})
