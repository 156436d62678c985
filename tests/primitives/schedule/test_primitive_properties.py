"""Random primitives, ours and TVM's, on random programs: whatever is accepted must be right."""

import random
from collections import Counter

import numpy as np
import pytest
import tvm
from tvm import te

import layoutir as lir
from layoutir import primitives
from tests.support import programs
from tests.support.programs import Bench

DIGITS = [
    "{i} // {t}, {i} % {t}",
    "{i} // {t}, {i} % {t}",
    "{i} % {t}, {i} // {t}",
    "({i} + 2) // {t}, ({i} + 2) % {t}",
    "{i} // 3, ({i} % 3) % 4",
    "2 * {i}",
    "{n} - {i}",
    "({i} + 3) % {n}",
]


def random_program(rng, n):
    dtype = rng.choice(["float32", "int32"])
    return rng.choice(
        [
            lambda: programs.doubling(n, dtype),
            lambda: programs.reduction(rng.choice(list(programs.REDUCERS)), 3, n, dtype),
            lambda: programs.convolution(n, dtype, rng.randint(int(str(n) in ("0", "1", "n")), 2)),
            lambda: programs.matmul(3, 5, n, dtype),
            lambda: programs.two_stages(n, dtype),
        ]
    )()


def random_step(rng, bench):
    """Gives the name of the step that it took."""
    sch = bench.sch
    blocks = [b for b in sch.get_child_blocks(sch.get_sblock("root")) if sch.get(b).writes]
    block = rng.choice(blocks)
    buffer = rng.choice([*sch.get(block).reads, *sch.get(block).writes]).source
    shape, loops = [str(n) for n in buffer.shape], sch.get_loops(block)
    axis, names = rng.randrange(len(shape)), [f"i{k}" for k in range(len(shape))]
    digits = rng.choice(DIGITS).format(i=names[axis], t=rng.choice([2, 4, 4]), n=f"({shape[axis]})")
    index_map = (
        f"lambda {', '.join(names)}: [{', '.join([*names[:axis], digits, *names[axis + 1 :]])}]"
    )
    value = rng.choice(
        [0, 0, 0, 1, None, lir.undef, -np.inf if "float" in str(buffer.dtype) else -9]
    )
    paddings = [(rng.choice([0, 2]), rng.choice([0, 2, 3])) for _ in shape]
    steps = {
        "transform": lambda: bench.transform(block, buffer.name, index_map, value),
        "pad": lambda: bench.pad(block, buffer.name, paddings, value),
        "sequential": lambda: primitives.sequential_buffer_access(sch, block, buffer),
        "overcompute": lambda: primitives.remove_branching_through_overcompute(
            sch, block, partial=True
        ),
        "branch": lambda: primitives.remove_overcompute_through_branching(sch, block),
        "reduce": lambda: primitives.reduce_loop_extents(sch, block),
        "merge": lambda: primitives.merge_adjacent_loops(sch, block, rng.choice(blocks)),
        "split": lambda: sch.split(rng.choice(loops), [None, 4]),
        "parallel": lambda: sch.parallel(loops[0]),
        "pack": lambda: primitives.pack_block(sch, block, {buffer.name: index_map}),
        "cancel": lambda: primitives.cancel_layout_stages(sch),
    }
    weights = [
        4 if len(shape) < 4 else 0,
        1,
        4,
        12 if bench.has_branch else 0,
        2,
        1,
        2,
        2,
        0.5,
        1.5,
        1,
    ]
    (name,), before = rng.choices(list(steps), weights), bench.text
    try:
        steps[name]()
    except (lir.LayoutError, tvm.s_tir.schedule.ScheduleError):
        assert bench.text == before
        return "refused"
    except tvm.error.InternalError as error:
        # TVM's own split can leave a cached flag stale, which its debug checks then report.
        assert name == "split" and "Wrong region_cover" in str(error), error
        return "stale"
    return name if bench.text != before else "unchanged"


def check_random_schedule(rng):
    n = rng.choice([0, 1, *range(3, 12), None, None, None, None])
    bench = Bench(random_program(rng, te.var("n") if n is None else n))
    taken = [random_step(rng, bench)]
    while len(taken) < 10 and taken[-1] != "stale":
        taken.append(random_step(rng, bench))
    # A split that fails in that way has changed the function, but is not in the trace.
    check = bench.check_values if taken[-1] == "stale" else bench.check
    check(rng.randrange(100), (0, 1, 6) if n is None else (None,))
    return taken


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.thinned(2)
def test_random_schedules(seed):
    rng = random.Random(seed)
    taken = Counter(step for _ in range(12) for step in check_random_schedule(rng))
    assert taken["transform"] > 5 and taken["sequential"] > 3 and taken["refused"] > 3
