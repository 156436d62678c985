"""A random network gives what TVM's plain code gives, for each width of vector."""

import random
from unittest import mock

import numpy as np
import pytest
import tvm
from tvm import relax

from layoutir.primitives import ChooseLayouts
from layoutir.primitives.operators import tiles, vector_layout
from layoutir.targets.cpu.machine import Machine, host
from tests.support.random_models import random_model


def runner(module, target="llvm"):
    main = relax.VirtualMachine(tvm.compile(module, tvm.target.Target(target)), tvm.cpu())["main"]
    return lambda *inputs: [y.numpy() for y in main(*map(tvm.runtime.tensor, inputs))]


def check_random_model(rng):
    module, shape = random_model(rng)
    choose, poisons = ChooseLayouts(), rng.random() < 0.5
    with (
        mock.patch.object(vector_layout, "PADDING", np.nan if poisons else vector_layout.PADDING),
        mock.patch.object(tiles, "PADDING", np.nan),
        mock.patch("layoutir.primitives.relax_pass.choose_layouts.machine_of") as machine,
    ):
        features = rng.choice([(), ("+avx2",), ("+avx2",), ("+avx512bw",)])
        machine.return_value = Machine("x86_64" if features else "aarch64", "generic", features)
        ours = runner(choose(module), host().target(level=3))
    plain = runner(relax.transform.DecomposeOpsForInference()(module))
    for n in (0, 1, 7, 18) if None in shape else (None,):
        x = np.random.default_rng(0).standard_normal([k or n for k in shape], "float32")
        for found, wanted in zip(ours(x), plain(x), strict=True):
            most = np.abs(wanted).max(initial=1)
            np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-4 * most, strict=True)
    assert not choose.report.notes
    return dict(choose.report.unknown)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.thinned(4)
def test_random_models(seed):
    rng = random.Random(seed)
    for _ in range(3):
        assert set(check_random_model(rng)) <= {"nn.softplus", "triu"}
