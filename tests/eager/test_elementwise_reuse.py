"""A function's steps are kept between calls, but never outlive what they depend on."""

import math
import random
import types

import numpy as np
import pytest

import layoutir as lir
from layoutir.eager import kept_traces
from tests.support.kernels import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([-2.5, 0, 1, 7], "float32")
settings = types.ModuleType("settings")


def helper(a):
    return a * LATE  # noqa: F821


class Holder:
    value = 0

    def scaled(self, a):
        return a * self.value


def test_a_global_that_is_first_set_afterwards(monkeypatch):
    plain = [lambda a: a * LATE, lambda a: helper(a) + 1, lambda a: a * settings.late]  # noqa: F821
    plain += [Holder().scaled, lambda a: a * Holder.value]
    compiled = [lir.elementwise(function) for function in plain]
    for value in (1, 2, 3, 2.0, -0.0, np.float64(2), True, X[::-1], 3):
        monkeypatch.setitem(globals(), "LATE", value)
        monkeypatch.setattr(settings, "late", value, raising=False)
        monkeypatch.setattr(Holder, "value", value)
        for function, kernel in zip(plain * 2, compiled * 2, strict=True):
            assert_same(kernel(X), function(X))


def test_names_that_come_to_mean_another_function(monkeypatch):
    function = lambda a, k=1: abs(helper(a)) * math.pi + k
    kernel = lir.elementwise(function)
    monkeypatch.setitem(globals(), "LATE", 2)
    for change in (
        lambda: None,
        lambda: monkeypatch.setitem(globals(), "abs", np.negative),
        lambda: monkeypatch.setattr(helper, "__code__", (lambda a: a - 1).__code__),
        lambda: monkeypatch.setitem(globals(), "helper", np.square),
        lambda: monkeypatch.setattr(math, "pi", 3),
        lambda: setattr(function, "__defaults__", (5,)),
        lambda: setattr(function, "__code__", (lambda a, k: a / k).__code__),
    ):
        change()
        for _ in range(2):
            assert_same(kernel(X), function(X))


STEERED = [
    lambda a, w: a * w + (1 - w),
    lambda a, w: a * w if w > 1 else a - w,
    lambda a, w: a**w if a.dtype.kind == "f" else a * abs(w),
    lambda a, w: a * max(w, 2) + min(w, 0.5),
    lambda a, w: a * math.sqrt(abs(w)) + (w or 7),
    lambda a, w: np.where(a < w, w // 2, a),
    lambda a, w: a + 2**w + round(w),
    lambda a, w: np.clip(a, -w, w * w + 300),
    lambda a, w: a * np.float64(w) + (w in (1, 2)),
    lambda a, w: a * (3, 5)[int(w) % 2] + len(str(w)),
    lambda a, w: a if isinstance(w, int) else -a,
    lambda a, w: a + math.copysign(1, w) + 1 / w,
]


@pytest.mark.parametrize("number", range(len(STEERED)))
@pytest.mark.thinned(2)
def test_numbers_that_steer_a_function(number):
    rng, function = random.Random(number), STEERED[number]
    kernel, values = lir.elementwise(function), [0, 1, 2, -1, 3, 0.0, -0.0, 0.5, 2.0, 200, True]
    for _ in range(60):
        x, w = X.astype(rng.choice(["float32", "int8"])), rng.choice(values)
        try:
            expected = function(x, w)
        except (ArithmeticError, TypeError):
            with pytest.raises((ArithmeticError, lir.LayoutError)):
                kernel(x, w)
        else:
            found = kernel(x, w)
            assert found.dtype == expected.dtype, w
            np.testing.assert_allclose(found, expected, 1e-6, err_msg=repr(w))


def test_a_new_number_does_not_run_the_function_again(monkeypatch):
    kernel, runs = lir.elementwise(lambda a, w: a * (1 - w) + w / 3), []
    kernel(X, 0.5)
    monkeypatch.setattr(kept_traces, "_trace", lambda *job: runs.append(job))
    for w in np.linspace(0, 1, 9).tolist():
        assert_same(kernel(X, w), X * (1 - w) + w / 3)
    assert not runs


def renamed(a, c):
    b = a
    b += 1
    return a + b


def accumulated(a, c):
    a *= 2
    a += c
    return a


def through_out(a, c):
    b = a * 1
    also = b
    np.add(b, c, out=b)
    return also * b


def copied_by_a_cast(a, c):
    b = a.astype(a.dtype)
    b += c
    return a * b


def with_a_changed_array(a, c):
    offsets = np.ones(4, "float32")
    b = a + offsets
    offsets += 1
    return b + offsets


@pytest.mark.parametrize(
    ("function", "refusals"),
    [
        (renamed, 2),
        (accumulated, 1),
        (through_out, 0),
        (copied_by_a_cast, 0),
        (with_a_changed_array, 2),
    ],
)
def test_a_change_in_place_is_numpys_or_is_refused(function, refusals):
    kernel, refused = lir.elementwise(function), 0
    for operands in (lambda: (X.copy(), X.copy()), lambda: (X.copy(),) * 2):
        given = operands()
        try:
            assert_same(kernel(*given), function(*operands()))
        except lir.LayoutError as error:
            refused += "write `" in str(error)
        assert_same(given[0], X)
    assert refused == refusals
