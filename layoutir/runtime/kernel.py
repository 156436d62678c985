"""`Kernel`: what `compile` gives, for any target."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from layoutir.aliases import Array, IndexArray, IRModule, PrimFunc, ShapeLike
from layoutir.caching import built_property
from layoutir.ir.chain import Chain
from layoutir.ir.not_an_array import NotAnArray
from layoutir.plan import Plan
from layoutir.runtime import pytorch

if TYPE_CHECKING:
    from layoutir.runtime.embedding import Frame

NAME = "layoutir_kernel"
# The options of an emulation. None stands for a real call.
Emulation = Mapping[str, Any] | None


class Kernel(NotAnArray, ABC):
    """A compiled chain, or tuple of chains. Any thread may call it.

    >>> import layoutir as lir
    >>> k = lir.compile(lir.Chain(("n", 2), "int64").transpose())
    >>> isinstance(k, lir.Kernel), k.target, k.output_shape((5, 2))
    (True, 'CPU', (2, 5))
    """

    target: str
    """One of CPU, CUDA, Hexagon and WebGPU."""
    chain: Chain
    inputs: tuple[str, ...]
    """The names of the tensors that a call takes, in order."""
    verified: bool
    # `torch.vmap` asks for a name, and Dynamo cannot follow `repr`.
    __name__ = NAME

    @property
    def parts(self) -> Sequence[Kernel]:
        """A kernel for each result. Of a tuple's kernel, `chain`, `plan` and `tir` are tuples."""
        return (self,)

    @property
    @abstractmethod
    def plan(self) -> Plan:
        """The boxes that the kernel moves between row-major arrays."""

    @property
    @abstractmethod
    def tir(self) -> IRModule:
        """The scheduled TIR, for reading. `prim_func` is the one for TVM to compile."""

    @property
    @abstractmethod
    def source(self) -> str:
        """The assembly code, or the source in CUDA or WGSL."""

    @built_property
    def prim_func(self) -> PrimFunc:
        """A function that plain `tvm.compile` and `call_tir` take, on row-major tensors.

        Its parameters are the inputs, the int64 index arrays, each size that no shape gives, in
        the order of their names, and the outputs.
        """
        from layoutir.runtime.embedding import Frame, unique_name

        frame = Frame([part.chain for part in self.parts])
        for number, part in enumerate(self.parts):
            part._embed(frame, number)
        # TVM exports only a function with a symbol, and two kernels may meet in one module.
        name = unique_name([part.chain for part in self.parts], self.target)
        return frame.finish().with_attr("global_symbol", name)

    def __call__(
        self,
        x: Array,
        *indices: Array | IndexArray,
        out: Array | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Any:
        """Run on `x` and `indices`: any further inputs, and then any index arrays.

        The result goes into `out`, or into a new array of the library that `x` is from. `out` may
        be an input whose cells the chain keeps in their places. `sizes` gives those that the shapes
        do not, as in `sizes={"n": 25}`. A call that is refused writes nothing.

        >>> import numpy as np
        >>> import layoutir as lir
        >>> lir.compile(lir.Chain(("n",), "int64").roll("p"))(np.arange(3), sizes={"p": 1})
        array([2, 0, 1])
        """
        if pytorch.is_compiling() or (out is None and pytorch.must_see(x, indices)):
            return self._as_op(x, indices, out, sizes)
        return self._prepared(x, indices, out, sizes, None)()

    def _unseen(self, x: Array, *indices: Array, sizes: Mapping[str, int] | None) -> Any:
        """A call from inside the PyTorch op."""
        return self._prepared(x, indices, None, sizes, None)()

    def emulate(
        self,
        x: Array,
        *indices: Array | IndexArray,
        out: Array | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> Any:
        """As a call with `x`, `indices`, `out` and `sizes`, but on host arrays, with no device.

        >>> import numpy as np
        >>> import layoutir as lir
        >>> lir.compile(lir.Chain((3,), "int64").flip()).emulate(np.arange(3))
        array([2, 1, 0])
        """
        return self._prepared(x, indices, out, sizes, {})()

    @abstractmethod
    def output_shape(
        self,
        input_shape: ShapeLike,
        *index_shapes: ShapeLike,
        sizes: Mapping[str, int] | None = None,
    ) -> tuple[int, ...]:
        """The result's shape, for a first input of `input_shape`, and for further inputs and index
        arrays of `index_shapes`. `sizes` is as in a call.

        >>> import layoutir as lir
        >>> lir.compile(lir.Chain(("n",)).pad([(0, "p")])).output_shape((5,), sizes={"p": 3})
        (8,)
        """

    @abstractmethod
    def export(self, folder: str | os.PathLike[str], name: str = NAME) -> Path:
        """Write code that needs no layoutir into `folder`, with an entry `name`; gives its path.

        >>> import tempfile
        >>> import layoutir as lir
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     lir.compile(lir.Chain((4,)).flip(), "cuda").export(folder, "reverse").name
        'reverse.cu'
        """

    @abstractmethod
    def _prepared(
        self, x: Any, more: Sequence[Any], out: Any, sizes: Any, emulation: Emulation
    ) -> Callable[[], Any]:
        """Check all of a call but the values of its indices now, to make it later."""

    @abstractmethod
    def _as_op(self, x: Any, more: Sequence[Any], out: Any, sizes: Any) -> Any:
        """A call that PyTorch sees. Dynamo must be able to follow this."""

    @abstractmethod
    def _embed(self, frame: Frame, number: int) -> None:
        """Write the code for that result of a function."""
