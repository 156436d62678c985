"""What a trace states, what it refuses, and how it follows writes."""

import math
import threading

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy import zeros
from numpy.lib.stride_tricks import as_strided

import layoutir as lir
from tests.support.array_programs import run

BOTH = pytest.mark.parametrize("library", ["numpy", "torch"])


def agrees(function, declared, library, *shapes):
    chain = lir.trace(function, declared, library=library)
    for shape in shapes:
        x = np.arange(1, 1 + math.prod(shape), dtype="float32").reshape(shape)
        np.testing.assert_array_equal(chain.reference(x), run(function, library, x), strict=True)
    return chain


@BOTH
def test_arguments_keep_their_order(library):
    swapped = lir.trace(lambda a, b: (b, a), ("n",), ("n",), library=library)
    assert lir.prove_identity(swapped).status == "refuted"
    join = {"numpy": np.concatenate, "torch": torch.cat}[library]
    chain = lir.trace(lambda a, b, unused: join([b, a]), ("n",), ("n",), (), library=library)
    a, b = np.float32([1, 2]), np.float32([3, 4])
    assert chain.inputs == ("x", "x1", "x2")
    assert lir.compile(chain)(a, b, np.zeros((), "float32")).tolist() == [3, 4, 1, 2]
    assert lir.trace(lambda a, b: b[0], (2,), (2,), library=library).reference(a, b) == 3


@BOTH
def test_chains_and_indices_as_arguments(library):
    first, second = lir.Chain((3,), "int16"), lir.Chain((3,), "int16")
    assert lir.trace(lambda a, b: b, first, second, library=library).inputs == ("x", "x1")
    assert lir.trace(lambda a, b: b, first, first, library=library) == first
    assert lir.prove_identity(lir.trace(lambda x: x.T, lir.Chain(("n", 2)).T, library=library))
    rows = lir.Indices(("k",), "rows")
    chain = lir.trace(lambda x, g: x[g[:, None], [0, 2]], ("n", 3), rows, library=library)
    x = np.arange(12, dtype="float32").reshape(4, 3)
    assert lir.compile(chain)(x, [3, -4]).tolist() == [[9, 11], [0, 2]]


@BOTH
def test_a_branch_is_a_requirement(library):
    def shorten(x):
        return x[1:] if x.shape[0] > 4 else x

    chain = agrees(shorten, ("n",), library, (5,), (9,))
    assert str(chain.requirements) == "(n >= 5,)"
    with pytest.raises(lir.LayoutError, match="n >= 5"):
        chain.reference(np.zeros(4, "float32"))
    small = lir.trace(shorten, ("n",), library=library, when="n < 3")
    assert lir.prove_identity(small, when="n < 3") and not lir.prove_identity(small)


@BOTH
def test_sizes_0_and_1_are_not_assumed_away(library):
    assert not agrees(lambda x: x.T[1:], ("n", "m"), library, (0, 1), (1, 0), (1, 1)).requirements
    for function in (lambda x: x.squeeze(), lambda x: x.T if x.shape[0] == 1 else x):
        with pytest.raises(lir.LayoutError, match="requires"):
            lir.trace(function, ("n", 2), library=library).reference(np.zeros((1, 2), "float32"))
    with pytest.raises(lir.LayoutError, match="requires"):
        chain = lir.trace(lambda x: x[1:] if x.shape[0] else x[None], ("n",), library=library)
        chain.reference(np.zeros(0, "float32"))


@BOTH
def test_arithmetic_on_sizes(library):
    def cut(x):
        n = len(x) * len(x.shape)
        return x[math.floor(n / 3) : math.ceil(n / 2) - n // -4 + n**2 % 2]

    assert not agrees(cut, ("n",), library, *[(n,) for n in range(9)]).requirements
    rows = lambda x: x.reshape(int(x.shape[0] / (x.shape[0] / 2 / 3)), -1)
    assert agrees(rows, ("6*n",), library, (6,), (18,)).shape[0] == 6
    tied = lir.trace(lambda x: x[: int(x.shape[0]) // 2], ("n",), library=library)
    assert str(tied.requirements) == "(n == 37,)"


@BOTH
def test_a_function_that_checks_its_sizes(library):
    def pairs(x):
        assert x.shape[0] % 2 == 0
        return x[::2]

    def unused_step(x):
        x.reshape(-1, 3)
        return x

    assert str(agrees(pairs, ("n",), library, (4,)).requirements) == "(n % 2 == 0,)"
    assert str(agrees(unused_step, ("n",), library, (3,)).requirements) == "(n % 3 == 0,)"


def swallowing(x):
    try:
        return x + 1
    except Exception:
        return x


def into_argument(x):
    x[0] = 0
    return x


def through_a_doubtful_view(x):
    z = x[[0, 1, 2, 3]].T
    z.reshape(-1)[0] = 0
    return z


OUTSIDE = {"numpy": np.zeros((4, 4), "float32"), "torch": torch.zeros(4, 4)}


@BOTH
@pytest.mark.parametrize(
    ("function", "line", "cause"),
    [
        (lambda x: x * 1, 0, "computes on cells"),
        (lambda x: x if x[0, 0] else x.T, 0, "branch on data"),
        (lambda x: x[x > 0], 0, "computes on cells"),
        (lambda x: x.sum(0), 0, "`(ndarray.)?sum`"),
        (lambda x: x.cumsum(0), 0, "cumsum"),
        (lambda x: x.tolist(), 0, "tolist|values of cells"),
        (lambda x: x.reshape(5), 0, "do not fill"),
        (swallowing, 2, "computes on cells"),
        (into_argument, 1, "writes into an argument"),
    ],
)
def test_refusals_name_the_users_line(library, function, line, cause):
    place = rf"test_trace\.py:{function.__code__.co_firstlineno + line}, in"
    with pytest.raises(lir.LayoutError, match=f"{place}.*({cause})"):
        lir.trace(function, (4, 4), library=library)


def overlapping(x):
    y = x.clone()
    y[1:] = y[:-1]
    return y


@pytest.mark.parametrize(
    ("library", "function", "cause"),
    [
        ("numpy", through_a_doubtful_view, "view or as a copy"),
        ("torch", through_a_doubtful_view, "view or as a copy"),
        ("numpy", lambda x: OUTSIDE["numpy"].__setitem__(..., x), "real array"),
        ("torch", lambda x: OUTSIDE["torch"].__setitem__(..., x), "real tensor"),
        ("numpy", lambda x: x.astype("float16"), "casts"),
        ("torch", lambda x: x.half().float(), "casts"),
        ("numpy", lambda x: np.pad(x, 1, "mean"), "mode='mean'"),
        ("numpy", lambda x: np.vstack([x, np.eye(4, dtype="float32")]), "not among the arguments"),
        ("numpy", lambda x: np.vstack([x, np.zeros(4)]), "casts"),
        ("numpy", lambda x: np.random.default_rng().permutation(4).astype("float32"), "not among"),
        ("numpy", lambda x: (x, x.shape), "only tensors"),
        ("numpy", lambda x: x.permute(1, 0), 'library="torch"'),
        ("numpy", lambda x: x if type(x) is np.ndarray else x.T, "real function gives"),
        ("torch", lambda x: x if type(x) is torch.Tensor else x.T, "real function gives"),
        ("torch", lambda x: x.T.view(-1), "fails on real tensors"),
        ("torch", lambda x: x.T.as_strided((2,), (1,)), "strides"),
        ("torch", lambda x: F.dropout(x, 0.5), "dropout"),
        ("torch", torch.nn.Linear(4, 4), "linear"),
        ("torch", overlapping, "yet to read"),
        ("torch", lambda x: setattr(x, "data", x.T) or x, "Tensor.data"),
        ("jax", abs, '"numpy" or "torch"'),
    ],
)
def test_other_refusals(library, function, cause):
    with pytest.raises(lir.LayoutError, match=cause):
        lir.trace(function, (4, 4), library=library)
    assert not OUTSIDE["numpy"].any() and not OUTSIDE["torch"].any()


def test_a_trace_too_large_to_check_is_refused():
    with pytest.raises(lir.LayoutError, match="symbolic sizes"):
        lir.trace(np.transpose, (1 << 20, 1 << 20))


@BOTH
def test_writes_reach_views_but_not_copies(library):
    xp = {"numpy": np, "torch": torch}[library]

    def write(x):
        n = x.shape[0]
        z = xp.empty((n + 2, 4), dtype=x.dtype)
        z[...] = 9
        flat, column, copy, before = z.reshape(-1), z.T[1], z[:, [1]], xp.roll(z, 1)
        flat[4:-4:2] = x.reshape(-1)
        column[1:-1] = x[:, 0]
        z[0][[3, 1]] = x[0]
        z[xp.arange(n) + 1, 3] = x[:, 1]
        return xp.hstack([z, column[:, None], copy, before])

    agrees(write, ("n", 2), library, (1, 2), (5, 2))


def test_a_buffer_with_one_write_is_a_pad():
    def embed(x):
        z = zeros(8, x.dtype)
        z[1:5] = x
        return z

    assert lir.trace(embed, (4,)) == lir.Chain((4,)).pad([(1, 3)])


@BOTH
def test_constants_are_worked_out(library):
    xp = {"numpy": np, "torch": torch}[library]

    def choose(x):
        weights = xp.ones(4, dtype=x.dtype)
        weights[2] = -1
        return xp.where(xp.tril(xp.ones((4, 4), dtype=x.dtype)) > 0, x, 0)[
            xp.argsort(weights * 2)[:1]
        ]

    agrees(choose, (4, 4), library, (4, 4))


def numpy_windows(x):
    (n, m), (down, across) = x.shape, x.strides
    return np.einsum("abc->cab", as_strided(x, (n - 1, m, 2), (down, across, down)))


def numpy_diagonal(x):
    z = np.fft.ifftshift(x)
    np.fill_diagonal(z, x[0, 0])
    return np.split(np.fft.fftshift(z, 0), 2)[1]


def torch_scatters(x):
    places = torch.tensor([[2, 0], [1, 2]])
    z = x.index_fill(0, places[0], 5).scatter(1, places, x)
    z.scatter_(0, places[:1], 7.0)
    return F.interpolate(z.take_along_dim(places[:1], 1)[None, None], size=(3, 5))


@pytest.mark.parametrize(
    ("library", "function", "shape"),
    [
        ("numpy", numpy_windows, ("n", "m")),
        ("numpy", numpy_diagonal, ("n", 3)),
        ("torch", torch_scatters, (4, 3)),
    ],
)
def test_less_usual_moves(library, function, shape):
    agrees(function, shape, library, (4, 3))


def test_numpy_is_as_it_was_for_other_threads_and_afterwards():
    kinds = []

    def failing(x):
        thread = threading.Thread(target=lambda: kinds.append(type(np.zeros(2, "float32"))))
        thread.start()
        thread.join()
        return x + 1

    with pytest.raises(lir.LayoutError):
        lir.trace(failing, (2,))
    assert np.zeros is zeros and kinds == [np.ndarray] and "len" not in globals()


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "bfloat16", "complex64"])
@BOTH
def test_dtypes(library, dtype):
    xp, x = {"numpy": np, "torch": torch}[library], lir.Chain(("n", 3), dtype)
    chain = lir.trace(
        lambda y: xp.vstack([xp.zeros_like(y), y[xp.arange(y.shape[0])]]), x, library=library
    )
    assert lir.prove_equivalent(chain, x.pad([("n", 0), (0, 0)]))


@pytest.mark.parametrize(
    "function",
    [
        np.flip,
        np.squeeze,
        np.ravel,
        np.triu,
        lambda c: c.T,
        lambda c: np.pad(c, 1),
        lambda c: np.concatenate([c, c], axis=-1),
        lambda c: np.split(c, [1])[1],
        lambda c: np.reshape(c, (c.size, c.ndim - 1)),
        lambda c: np.take_along_axis(c, np.array([[2], [0]]), 1),
        lambda c: np.where([True, False, True], c, 0),
    ],
)
def test_a_chain_is_an_array_to_numpy(function):
    x = np.arange(6, dtype="float32").reshape(2, 3)
    for shape in (2, 3), ("n", 3):
        chain = function(lir.Chain(shape))
        np.testing.assert_array_equal(chain.reference(x), function(x), strict=True)


@pytest.mark.parametrize(
    "function",
    [
        np.sum,
        np.sin,
        np.sort,
        np.asarray,
        np.linalg.inv,
        lambda c: np.pad(c, 1, "mean"),
        lambda c: np.add(c, c),
        lambda c: np.flip([c]),
        lambda c: np.ones(2) * c,
    ],
)
def test_other_functions_refuse_a_chain(function):
    with pytest.raises(TypeError):
        function(lir.Chain((2, 2)))
