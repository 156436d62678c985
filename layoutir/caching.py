"""Caches with no lock, which would make threads wait for one another and could be inherited held.

Before Python 3.12 all instances share the lock of a `functools.cached_property`.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, compute: Callable[[Any], Any]) -> None:
            self._compute = compute
            self.__doc__ = compute.__doc__

        def __get__(self, instance: Any, owner: type | None = None) -> Any:
            if instance is None:
                return self
            return instance.__dict__.setdefault(self._compute.__name__, self._compute(instance))


def remember(table: dict[Key, Value], key: Key, value: Value, most: int) -> Value:
    """`setdefault`, which first drops the oldest entries of a table that holds `most`."""
    if len(table) >= most and key not in table:
        for old in list(table)[: most // 4]:
            table.pop(old, None)
    return table.setdefault(key, value)


__all__ = ["cached_property", "remember"]
