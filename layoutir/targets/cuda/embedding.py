"""A CUDA kernel inside a `PrimFunc` of a user's module.

Each route goes in as the source of a device function, so TVM's passes leave its indices alone.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from layoutir.arith import expr as ex
from layoutir.arith.expr import TRUE
from layoutir.ir.chain import Chain
from layoutir.runtime.arrangement import Arrangement
from layoutir.runtime.embedding import Frame, Pointers, unique_name
from layoutir.targets.cuda.source import device_functions
from layoutir.targets.gpu.divisions import reciprocals
from layoutir.targets.gpu.program import DST_ADDRESS, SRC_ADDRESS, THREADS, kernel_name
from layoutir.targets.gpu.schedule import make_routes


def embed_for(frame: Frame, number: int, target: Any) -> None:
    """The source suits every CUDA target."""
    frame.write(number, partial(_write, frame))


def _write(frame: Frame, chain: Chain, tensors: Pointers) -> None:
    f, arrangement, stem = frame.builder, Arrangement.row_major(chain), unique_name([chain])
    routes = make_routes(arrangement)[1]
    # TVM writes it once for each launch.
    source = (
        f"#ifndef {stem}\n#define {stem}\n{device_functions(arrangement, routes, stem)}#endif\n"
    )
    src, *others, dst = map(frame.address_of, (*tensors.inputs, tensors.output))
    f.define({SRC_ADDRESS: ex.binary("&", src, 15), DST_ADDRESS: ex.binary("&", dst, 15)})
    f.define({name: x - src for name, x in zip(arrangement.origins, others, strict=True)})
    pointers = tensors.inputs[0], *tensors.indices, tensors.output
    arguments = (
        *pointers,
        *arrangement.parameters,
        *arrangement.origins,
        *reciprocals(routes).values(),
    )
    launches = [
        (x.when, partial(f.launch, source, kernel_name(stem, k), arguments, x.blocks, THREADS))
        for k, x in enumerate(routes)
    ]
    refusal = partial(f.check, ex.FALSE, "ValueError", "the output needs too many blocks")
    f.first_of([*launches, (TRUE, refusal)])
