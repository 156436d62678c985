"""WebGPU kernels, on a real driver."""

import json
import pickle
import random
import shutil
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from playwright.sync_api import sync_playwright

import layoutir as lir
from layoutir.targets.webgpu import adapter
from tests.support import devices, kernels
from tests.support.devices import LAYOUTS, check, random_bytes

pytestmark = kernels.needs_webgpu()

DTYPES = ["uint8", "float16", "float32", "int64", "complex128"]
TRANSPOSE = lir.Chain(("n", "m"), "uint8").transpose()


def webgpu(chain, **options):
    return lir.compile(chain, "webgpu", **options)


@pytest.mark.parametrize("seed", range(20))
def test_random_chains(seed):
    devices.check_random_chain(partial(webgpu, verify=seed % 10 == 0), seed, DTYPES)


def test_random_symbolic_chains():
    sizes = [0, 1, 2, 3, 8, 16, 33, 64, 131]
    assert sum(devices.check_symbolic_chain(webgpu, k, DTYPES, sizes, 7) for k in range(8)) > 20


@pytest.mark.parametrize(("number", "name"), list(enumerate(LAYOUTS)))
def test_named_layouts(number, name):
    for is_symbolic in (0, 1):
        which = 2 * is_symbolic + (number + is_symbolic) % 2
        devices.check_layout("webgpu", name, DTYPES[(number + is_symbolic) % 4], which)


def test_views_tensors_and_empty_arrays():
    rng, kernel = random.Random(0), pickle.loads(pickle.dumps(webgpu(TRANSPOSE)))
    x = kernels.random_view(rng, (70, 131), "uint8")[0][::-1]
    kernels.check_into_view(rng, kernel, x, x.T)
    for shape in [(0, 5), (1, 1), (3, 1)]:
        check(kernel, random_bytes(shape, "uint8"))
    assert torch.equal(kernel(t := torch.arange(6, dtype=torch.uint8).view(2, 3)), t.T)
    assert "Vulkan" in kernel.adapter or "Metal" in kernel.adapter


def test_workgroups_take_several_blocks(monkeypatch):
    monkeypatch.setattr(adapter, "MOST_WORKGROUPS", 2)
    check(webgpu(TRANSPOSE), random_bytes((301, 517), "uint8"))


def test_a_recording_runs_at_new_sizes_and_makes_nothing(monkeypatch):
    rows = webgpu(lir.Chain(("n", "m"), "uint8")[lir.Indices("k")])
    turn, pad = webgpu(TRANSPOSE), webgpu(lir.Chain(("n", "m"), "uint8").pad([(1, "p"), (0, 3)], 7))
    x, picks = map(lir.webgpu.tensor, (random_bytes((200, 200), "uint8"), np.zeros(150, "int32")))
    again = lir.webgpu.record(lambda x, i: pad(turn(rows(x, i)), sizes={"p": 2}), x, picks)
    made, device = Counter(), adapter.device()

    def counted(name, create, **options):
        # Reading a result back takes a buffer of wgpu's own.
        made[name] += isinstance(options.get("usage", ""), str)
        return create(**options)

    for name in ("create_buffer", "create_shader_module", "create_compute_pipeline"):
        monkeypatch.setattr(device, name, partial(counted, name, getattr(device, name)))
    for n, m, k in [(64, 128, 64), (33, 7, 101), (1, 1, 1), (5, 0, 3), (5, 9, 0), (200, 200, 150)]:
        host, chosen = random_bytes((n, m), "uint8"), np.arange(k, dtype="int32") * 7 % n - n // 2
        x.write(host), picks.write(chosen)
        assert np.array_equal(
            again().numpy(), np.pad(host[chosen].T, [(1, 2), (0, 3)], constant_values=7)
        )
    x.virtual_resize((200, 3))
    assert np.array_equal(again().numpy()[1:4, :-3], host.ravel()[:600].reshape(200, 3)[chosen].T)
    assert not made.total()
    webgpu(TRANSPOSE.flip())(x)
    assert made == {"create_buffer": 2, "create_shader_module": 1, "create_compute_pipeline": 1}


def test_several_tensors_and_updates_in_place():
    a, b, c = (lir.Chain((name, 5), "float16", f"x{name}") for name in "abc")
    arrays = [random_bytes((n, 5), "float16", n) for n in (3, 0, 70)]
    assert webgpu(lir.concat([a, b, c]))(*arrays).tobytes() == np.concatenate(arrays).tobytes()
    cache, new = map(lir.webgpu.tensor, (arrays[2], arrays[0]))
    assert webgpu(c.update_slice(a, ["p", 0]))(cache, new, out=cache, sizes={"p": 9}) is cache
    arrays[2][9:12] = arrays[0]
    assert cache.numpy().tobytes() == arrays[2].tobytes()


def test_a_tuple_of_chains_follows_the_sizes_of_all_its_tensors():
    a, b = lir.Chain(("n", 3), "uint8", "a"), lir.Chain(("m", 3), "uint8", "b")
    kernel = pickle.loads(pickle.dumps(webgpu((a[:"m"], b.transpose()))))
    x, y = (lir.webgpu.tensor(random_bytes((n, 3), "uint8", n)) for n in (9, 7))
    again = lir.webgpu.record(kernel, x, y)
    for m in (7, 2, 0):
        y.virtual_resize((m, 3))
        head, turned = (z.numpy() for z in again())
        assert np.array_equal(head, x.numpy()[:m]) and np.array_equal(turned, y.numpy().T)
    assert np.array_equal(kernel(x.numpy(), x.numpy()[:4])[1], x.numpy()[:4].T)
    for out in [(y, None), (None, x), [lir.webgpu.Tensor((9, 3), "uint8")] * 2]:
        with pytest.raises(lir.LayoutError, match="another result"):
            kernel(x, y, out=out)


def test_bad_arguments(tmp_path):
    kernel, x = webgpu(TRANSPOSE), lir.webgpu.tensor(np.zeros((4, 4), "uint8"))
    gather, tensor = webgpu(lir.Chain(("n", 4), "uint8")[lir.Indices("k")]), lir.webgpu.tensor
    for call, text in [
        (lambda: x.virtual_resize((5, 4)), "largest shape"),
        (lambda: kernel(x, out=lir.webgpu.Tensor((3,), "uint8")), "largest shape"),
        (lambda: lir.webgpu.Tensor((1 << 20, 1 << 20)), "this device takes"),
        (lambda: kernel(x, out=x), "overwritten"),
        (lambda: kernel(x, out=np.zeros((4, 4), "uint8")), "on the device"),
        (lambda: kernel(lir.webgpu.Tensor((4, 4))), "dtype"),
        (lambda: x.write(np.zeros(2)), "dtype"),
        (lambda: gather(x, tensor(np.array([1, 4], "int32"))), "index 4"),
        (lambda: gather(x, tensor(np.array([1]))), "int32"),
        (lambda: lir.webgpu.record(kernel, np.zeros((1, 1), "uint8")), "recorded"),
        (lambda: webgpu(lir.Chain((1 << 16, 1 << 15), "uint8").transpose()), "32 bits"),
        (
            lambda: webgpu(lir.Chain(("n",), "uint8").roll("p"))(
                x.numpy()[0], sizes={"p": 1 << 33}
            ),
            "32 bits",
        ),
        (lambda: webgpu(lir.concat([lir.Chain((1,), name=f"x{k}") for k in range(8)])), "binds 8"),
        (lambda: kernel.export(tmp_path, "load"), "cannot name"),
        (lambda: kernel.prim_func, "lower"),
    ]:
        with pytest.raises(lir.LayoutError, match=text):
            call()


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        ("sys.modules['wgpu'] = None", "tvm-layoutir[webgpu]"),
        ("os.environ['WGPU_BACKEND_TYPE'] = 'D3D12'", "mesa-vulkan-drivers"),
    ],
)
def test_what_is_missing_is_named(fault, advice):
    script = f"import os, sys; {fault}; import layoutir as lir; lir.webgpu.Tensor((1,))"
    assert (
        advice
        in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    )


IN_A_BROWSER = """async ([code, listing, contents]) => {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  device.pushErrorScope("validation");
  const buffers = listing.bindings.map((binding, k) => {
    const kind = GPUBufferUsage[binding.type == "uniform" ? "UNIFORM" : "STORAGE"];
    const usage = kind | GPUBufferUsage.COPY_DST | GPUBufferUsage.COPY_SRC;
    const buffer = device.createBuffer({size: contents[k].length, usage});
    device.queue.writeBuffer(buffer, 0, new Uint8Array(contents[k]));
    return buffer;
  });
  const compute = {module: device.createShaderModule({code}), entryPoint: listing.entry_point};
  const pipeline = device.createComputePipeline({layout: "auto", compute});
  const entries = buffers.map((buffer, binding) => ({binding, resource: {buffer}}));
  const commands = device.createCommandEncoder(), pass = commands.beginComputePass();
  pass.setPipeline(pipeline);
  pass.setBindGroup(0, device.createBindGroup({layout: pipeline.getBindGroupLayout(0), entries}));
  pass.dispatchWorkgroups(3);
  pass.end();
  const out = buffers[listing.bindings.findIndex(binding => binding.type == "storage")];
  const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
  const back = device.createBuffer({size: out.size, usage});
  commands.copyBufferToBuffer(out, 0, back, 0, out.size);
  device.queue.submit([commands.finish()]);
  const error = await device.popErrorScope();
  if (error) throw Error(error.message);
  await back.mapAsync(GPUMapMode.READ);
  return [...new Uint8Array(back.getMappedRange())];
}"""


@kernels.needs("chromium")
def test_an_export_runs_in_a_browser(tmp_path):
    path = webgpu(lir.Chain(("n", "m"), "uint8")[lir.Indices("k")].transpose()).export(
        tmp_path, "pick"
    )
    listing, x = json.loads(path.with_suffix(".json").read_text()), random_bytes((50, 131), "uint8")
    rows = np.arange(70, dtype="int32") % 50
    arrays, sizes = (
        {"input": x, "indices": rows, "output": 0 * x[rows]},
        {"n": 50, "m": 131, "k": 70},
    )
    contents = [
        (
            np.int32([sizes[n] for n in b["values"]]) if "values" in b else arrays[b["role"]]
        ).tobytes()
        for b in listing["bindings"]
    ]
    flags = [
        "--disable-background-networking",
        "--enable-unsafe-webgpu",
        "--use-webgpu-adapter=swiftshader",
    ]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=flags
        ).new_page()
        (blank := tmp_path / "blank.html").touch()
        page.goto(blank.as_uri())
        padded = [list(data + bytes(-len(data) % 16)) for data in contents]
        found = page.evaluate(IN_A_BROWSER, [path.read_text(), listing, padded])
    assert bytes(found)[: 70 * 131] == x[rows].T.tobytes()
