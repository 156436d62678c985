"""`compile_model` and `layoutir build` on models as users export them."""

import os
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
import transformers as hf
from torch import nn
from tvm import relax
from tvm.relax import op as R

import layoutir as lir
from benchmarks import networks
from layoutir.cli.main import main
from tests.support.random_models import module_of_ops


def small_cnn():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 19, 3, 2, 1), nn.BatchNorm2d(19), nn.ReLU6(), nn.MaxPool2d(2)]
    layers += [nn.Conv2d(19, 19, 3, groups=19), nn.Hardswish(), nn.AdaptiveAvgPool2d(1)]
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(19, 7))
    return networks.Network(model.eval(), (torch.randn(2, 3, 21, 30),))


def small_text_model(kind):
    torch.manual_seed(0)
    sizes = {"vocab_size": 300, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 20}
    config = hf.AutoConfig.for_model(kind, max_position_embeddings=40, use_cache=False, **sizes)
    tokens = torch.randint(300, (1, 9))
    model = networks.Masked(hf.AutoModel.from_config(config))
    return networks.Network(model.eval(), (tokens, torch.ones_like(tokens)))


def assert_close(model, network, *inputs):
    with torch.no_grad():
        torch.testing.assert_close(model(*inputs), network.module(*inputs), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", ["bert", "gpt2"])
@pytest.mark.thinned(2)
def test_an_onnx_file_with_a_symbolic_length(kind, tmp_path):
    network = small_text_model(kind)
    networks.export(network, tmp_path / "model.onnx", any_length=True)
    model = lir.compile_model(tmp_path / "model.onnx")
    assert "matmul" not in model.report.unknown
    for length in (1, 9, 40):
        tokens = torch.randint(300, (1, length))
        assert_close(model, network, tokens, (torch.arange(length) < 30).long()[None])
    assert model(*np.zeros((2, 1, 0), "int64")).shape == (1, 0, 20)
    for tokens in (np.full((1, 5), 300), np.ones((1, 41), "int64")):
        with pytest.raises(lir.IndexRangeError):
            model(tokens, np.ones_like(tokens))
    with pytest.raises(lir.LayoutError, match="do not suit"):
        model(np.ones((1, 5), "int64"), np.ones((1, 6), "int64"))


def test_an_exported_program_with_a_symbolic_batch():
    network = small_cnn()
    program = torch.export.export(*network, dynamic_shapes=[{0: torch.export.Dim("batch")}])
    model = lir.compile_model(program)
    assert not model.report.unknown
    for batch in (0, 1, 3):
        assert_close(model, network, torch.randn(batch, 3, 21, 30))
    seconds = model.profile(*network.inputs).seconds
    assert any("conv2d" in name for name in seconds) and 0 < model.report.moving_share < 1


def test_an_exported_transformer():
    network = small_text_model("bert")
    assert_close(lir.compile_model(torch.export.export(*network)), network, *network.inputs)


def test_a_built_library_runs_without_layoutir(tmp_path, capsys):
    network, path, library = small_cnn(), tmp_path / "a model.onnx", tmp_path / 'the "model".so'
    networks.export(network, path)
    assert main(["build", str(path), "-o", str(library), "--check"]) == 0
    assert "check passed" in capsys.readouterr().out
    lir.compile_model(path).export(tmp_path / "again.so")
    np.savez(tmp_path / "data", network.inputs[0], network.module(*network.inputs).detach())
    code = """
import sys
sys.modules["layoutir"] = None
import numpy as np, tvm
x, wanted = np.load("data.npz").values()
for path in sys.argv[1:]:
    main = tvm.relax.VirtualMachine(tvm.runtime.load_module(path), tvm.cpu())["main"]
    for _ in range(2):
        np.testing.assert_allclose(main(tvm.runtime.tensor(x)).numpy(), wanted, 1e-4, 1e-5)
"""
    subprocess.run(
        [sys.executable, "-c", code, library, tmp_path / "again.so"], cwd=tmp_path, check=True
    )
    for words in (
        ["-o", "x.json"],
        ["-o", "x.so", "--arch", "abacus"],
        ["-o", "x.so", "--target", "cuda"],
    ):
        assert main(["build", str(path), *words]) == 2


def test_an_op_that_cannot_be_imported_is_named(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 19]> g (float[3, 3] x) => (float y) { y = Det(x) }'
    )
    onnx.save(model, tmp_path / "model.onnx")
    with pytest.raises(lir.LayoutError, match="Det"):
        lir.compile_model(tmp_path / "model.onnx")
    for source, words in [(tmp_path / "none.onnx", "cannot read"), (nn.ReLU(), "not ReLU")]:
        with pytest.raises(lir.LayoutError, match=words):
            lir.compile_model(source)


def test_inputs_in_any_order_of_memory_and_outputs_of_their_own():
    model = lir.compile_model(
        module_of_ops(lambda x: relax.Tuple([R.abs(x), R.flatten(x)]), (4, 16))
    )
    cells = np.arange(-65, 0, dtype="float32")
    frozen = np.frombuffer(cells[1:].tobytes(), "float32")
    for x in (
        cells[1:].reshape(4, 16),
        cells[:64].reshape(16, 4).T,
        frozen.reshape(4, 16),
        torch.randn(4, 16),
    ):
        (y, flat), _ = model(x), model(np.zeros((4, 16), "float32"))
        assert type(y) is type(x) and np.array_equal(y, abs(x)) and not np.shares_memory(flat, x)
    for inputs, words in [
        ((), "takes 1 inputs"),
        ([np.ones((4, 16))], r"float32\[4, 16\], not float64"),
    ]:
        with pytest.raises(lir.LayoutError, match=words):
            model(*inputs)


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="it reads Linux's threads")
def test_all_cores_from_several_threads_and_after_a_fork():
    affinity, a = os.sched_getaffinity(0), np.ones((99, 99), "float32")
    before, model = (
        set(os.listdir("/proc/self/task")),
        lir.compile_model(module_of_ops(R.matmul, a.shape, a.shape), threads=5),
    )
    assert model(a, a)[0, 0] == 99 and os.sched_getaffinity(0) == affinity
    started = set(os.listdir("/proc/self/task")) - before
    assert len(started) >= 5 and all(os.sched_getaffinity(int(x)) == affinity for x in started)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda k: model(a * k, a).max(), range(20))) == [*range(0, 1980, 99)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if not child:
        os._exit(int(model(a, a)[0, 0]))
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 99
