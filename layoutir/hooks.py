"""The one table of calls from a lower floor to a higher one, each imported on first use."""

from importlib import import_module
from typing import Any

_HOOKS = {
    "for_jupyter": ("layoutir.diagrams.diagram", "for_jupyter"),
    "print_chain": ("layoutir.syntax.printer", "print_chain"),
    "chain_assumptions": ("layoutir.simplify.prove.windows", "assumptions_of"),
    "numpy_on_chains": ("layoutir.frontends.tracing.numpy_arrays", "on_chains"),
    "compile": ("layoutir.api", "compile"),
    "named_layout": ("layoutir.layouts", "get"),
    "convert_tensor": ("layoutir.layouts.conversion", "convert_tensor"),
    "map_to_tvm": ("layoutir.tir.index_maps", "map_to_tvm"),
    "map_from_tvm": ("layoutir.tir.index_maps", "map_from_tvm"),
    "expr_from_tvm": ("layoutir.tir.expressions", "from_tvm"),
}


def call(hook: str, *args: Any, **kwargs: Any) -> Any:
    module, function = _HOOKS[hook]
    return getattr(import_module(module), function)(*args, **kwargs)


class Drawn:
    """Something that Jupyter shows as a picture."""

    __slots__ = ()

    def _repr_html_(self) -> Any:
        return call("for_jupyter", self, "_repr_html_")

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> Any:
        return call("for_jupyter", self, "_repr_mimebundle_")
