"""From a variant to a built TVM module. Kernels that come from the cache never import this."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from layoutir import toolchain
from layoutir.errors import LayoutError
from layoutir.plan.seams import along_lines
from layoutir.plan.verify_tiles import verify_tile
from layoutir.targets.cpu.emit import codegen, entries, llvm_helpers
from layoutir.targets.cpu.machine import LINE, Machine, host
from layoutir.targets.cpu.native import guard
from layoutir.targets.cpu.native.loading import c_source
from layoutir.targets.cpu.schedule.cost_model import make_schedule, plain_schedule
from layoutir.tir.emit import native
from layoutir.tir.emit.object_code import object_of

if TYPE_CHECKING:
    from layoutir.targets.cpu.variant import Variant


def program_for(variant: Variant, machine: Machine, verify: bool = False) -> codegen.CpuProgram:
    general = variant.general_plan()
    if general and variant.has_free_strides:
        plain = plain_schedule(general)
        return codegen.CpuProgram(
            machine, variant.parameters, replace(plain, boxes=()), plain, variant.tables
        )
    choices = replace(variant.choices, straightens=False) if verify else variant.choices
    plan = (
        along_lines(variant.plan(), variant.out_start, LINE)
        if variant.out_start
        else variant.plan()
    )
    schedule = make_schedule(plan, machine, choices, variant.paged, start=variant.out_start)
    program = codegen.CpuProgram(
        machine,
        variant.parameters,
        schedule,
        plain_schedule(general) if general else None,
        variant.tables,
        variant.origins,
    )
    for each in program.schedules if verify else ():
        variant.verify(each.plan)
        for route in (route for routes in each.boxes for route in routes):
            verify_tile(route.tile, route.box, each.plan.itemsize)
    return program


def build(program: codegen.CpuProgram, caller: Any = None, symbol: str | None = None) -> Any:
    """`caller` is a function with TVM's calling convention, which calls the C entry."""
    target = program.machine.target()
    if caller is None:
        return native.build(program.module(), target)
    return native.build(program.module(caller), target, str(caller.attrs["global_symbol"]), symbol)


def linked(program: codegen.CpuProgram) -> bytes | None:
    """The program as a shared library, if this machine can link one."""
    if not toolchain.c_compiler():
        return None
    try:
        return toolchain.shared_library([object_of(build(program))])
    except LayoutError:
        return None


def in_memory(program: codegen.CpuProgram) -> Any:
    """The program as a function of (src, dst, order, failure) addresses, compiled by LLVM's JIT."""
    serial = replace(program, is_serial=True)
    return build(serial, entries.address_entry())[entries.ADDRESS_ENTRY]


def exported_parts(
    variant: Variant, machine: Machine, threads: int | None, verify: bool, names: Sequence[str]
) -> list[bytes | str]:
    """Object code, and C for its threads and entries. That on tensors has each of these names."""
    machine = guard.checkable(machine)
    entry = entries.tensor_entry(variant, threads, names[0], guard.UNCHECKED_RUN)
    constants = llvm_helpers.llvm_constants(list(variant.tables.constants.values()))
    program = program_for(variant, machine, verify)
    program = replace(program, llvm=constants, entry=guard.UNCHECKED_RUN)
    code = object_of(build(program, entry, guard.UNCHECKED_TENSORS))
    return [code, c_source("pool.c") + guard.source(machine, names)]


def exported(
    variant: Variant, machine: Machine, threads: int | None, verify: bool, names: Sequence[str]
) -> bytes:
    parts = exported_parts(variant, machine, threads, verify, names)
    family = None if machine.family == host().family else machine.family
    return toolchain.shared_library(parts, guard.compiler_options(machine), family)
