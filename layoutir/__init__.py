"""Prove that chains of pad, crop and layout transforms cancel, and run what is left."""

from importlib import import_module as _import
from importlib.util import find_spec as _find
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from layoutir.public import *  # noqa: F403
else:
    # pytest imports this package in every project, for the plugin, so the rest waits until used.
    def __getattr__(name: str) -> Any:
        if name.isidentifier() and not name.startswith("_") and _find(f"layoutir.{name}"):
            return _import(f"layoutir.{name}")
        if name == "__all__" or not name.startswith("_"):
            public = _import("layoutir.public")
            globals().update({key: getattr(public, key) for key in ("__all__", *public.__all__)})
        if name not in globals():
            raise AttributeError(f"module 'layoutir' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "__version__"]
