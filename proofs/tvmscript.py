"""Claims about copy kernels as people write them in TVMScript."""

from tvm.script import tirx as T


@T.prim_func(s_tir=True)
def pack(x: T.Buffer((14,), "float32"), y: T.Buffer((4, 4), "float32")):
    for i, j in T.grid(4, 4):
        y[i, j] = T.if_then_else(4 * i + j < 14, x[4 * i + j], T.float32(0))


# Clearing first and then scattering is the same kernel as gathering under a guard.
@T.prim_func(s_tir=True)
def pack_by_scatter(x: T.Buffer((14,), "float32"), y: T.Buffer((4, 4), "float32")):
    T.func_attr({"layoutir.claim": "equals pack"})
    for i, j in T.grid(4, 4):
        y[i, j] = T.float32(0)
    for k in range(14):
        y[k // 4, k % 4] = x[k]


# A guard that is off by one loses the last cell.
@T.prim_func(s_tir=True)
def pack_off_by_one(x: T.Buffer((14,), "float32"), y: T.Buffer((4, 4), "float32")):
    T.func_attr({"layoutir.claim": "differs pack"})
    for i, j in T.grid(4, 4):
        y[i, j] = T.if_then_else(4 * i + j < 13, x[4 * i + j], T.float32(0))


# A swizzled staging tile gives back what went in, if both sides use the swizzle.
@T.prim_func(s_tir=True)
def through_a_swizzle(x: T.Buffer((8, 8), "float32"), y: T.Buffer((8, 8), "float32")):
    T.func_attr({"layoutir.claim": "identity"})
    tile = T.sblock_alloc_buffer((8, 8), "float32")
    for i, j in T.grid(8, 8):
        tile[i, j ^ i] = x[i, j]
    for i, j in T.grid(8, 8):
        y[i, j] = tile[i, j ^ i]


# A skew on the way in is not undone by an XOR on the way out.
@T.prim_func(s_tir=True)
def skewed_in_and_xored_out(x: T.Buffer((8, 8), "float32"), y: T.Buffer((8, 8), "float32")):
    T.func_attr({"layoutir.claim": "not_identity"})
    tile = T.sblock_alloc_buffer((8, 8), "float32")
    for i, j in T.grid(8, 8):
        tile[i, (j + i) % 8] = x[i, j]
    for i, j in T.grid(8, 8):
        y[i, j] = tile[i, j ^ i]
