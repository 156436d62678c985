"""From a variant to a built TVM module. Kernels that come from the cache never import this."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from layoutir import toolchain
from layoutir.errors import LayoutError
from layoutir.plan.verify import verify_plan
from layoutir.plan.verify_tiles import verify_tile
from layoutir.targets.cpu import codegen, entries, runtime
from layoutir.targets.cpu.machine import Machine
from layoutir.targets.cpu.schedule import make_schedule, plain_schedule
from layoutir.tir import native

if TYPE_CHECKING:
    from layoutir.targets.cpu.variant import Variant


def program_for(variant: Variant, machine: Machine, verify: bool = False) -> codegen.Program:
    general = variant.general_plan()
    if general and variant.has_free_strides:
        plain = plain_schedule(general)
        return codegen.Program(
            machine, variant.parameters, replace(plain, boxes=()), plain, variant.tables
        )
    schedule = make_schedule(variant.plan(), machine, variant.paged)
    program = codegen.Program(
        machine,
        variant.parameters,
        schedule,
        plain_schedule(general) if general else None,
        variant.tables,
    )
    for each in program.schedules if verify else ():
        verify_plan(each.plan, variant.chain)
        for route in (route for routes in each.boxes for route in routes):
            verify_tile(route.tile, route.box, each.plan.itemsize)
    return program


def build(program: codegen.Program, caller: Any = None) -> Any:
    """`caller` is a function with TVM's calling convention, which calls the C entry."""
    target = program.machine.target()
    if caller is None:
        return native.build(program.module(), target)
    return native.build(program.module(caller), target, str(caller.attrs["global_symbol"]))


def linked(program: codegen.Program) -> bytes | None:
    """The program as a shared library, if this machine can link one."""
    try:
        return native.link(build(program)) if toolchain.c_compiler() else None
    except LayoutError:
        return None


def in_memory(program: codegen.Program) -> Any:
    """The program as a function of (src, dst, order, failure) addresses, compiled by LLVM's JIT."""
    return build(program, entries.address_entry())[entries.ADDRESS_ENTRY]


def exported(variant: Variant, machine: Machine, threads: int | None, verify: bool) -> bytes:
    chain = variant.chain
    if chain.dtype.startswith("complex"):
        raise LayoutError(f"TVM's tensors have no {chain.dtype}; export the chain on a float dtype")
    entry = entries.tensor_entry(variant, threads)
    constants = runtime.llvm_constants(list(variant.tables.constants.values()))
    return native.link(build(replace(program_for(variant, machine, verify), llvm=constants), entry))
