"""`optimize` takes ordinary models over whole, with their eager results."""

import collections
import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparsefold.pytorch as sp
from backbones import BACKBONES, Written, assert_alike, plain, scan, scans, trained
from samples import TESTS, assert_same
from sparsefold import _native

pytestmark = pytest.mark.usefixtures("no_grad")


def check_whole(model, inputs, in_torch=(), tolerance=1e-4, **options):
    fast = sp.optimize(model, **options)
    for result, x in zip([fast(x) for x in inputs], inputs):
        assert_alike(result, model(x), tolerance)
    assert fast.report == sp.Report({"": [*in_torch]}), fast.report
    return fast


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones_are_one_call(name, device, monkeypatch):
    model, inputs = trained(BACKBONES[name]().to(device)), scans(device)
    fast = check_whole(model, inputs)
    monkeypatch.delattr(_native, "convolve")
    assert len(fast(scan(device, 90, (26, 20, 20), 5)).features) > 0


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones_under_opencl(name, opencl):
    check_whole(trained(BACKBONES[name]()), scans(), device=opencl)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-2), (torch.bfloat16, 6e-2)])
def test_half_precision_and_autocast(device, dtype, tolerance):
    model = trained(BACKBONES["second"]().to(device))
    fast, x = sp.optimize(model), scan(device)
    assert_alike(fast(x), model(x))
    with torch.autocast(device, dtype):
        assert_alike(fast(x), model(x), tolerance)
        assert fast.report.whole
    assert_alike(fast(x), model(x))
    check_whole(model.to(dtype), scans(device, dtype), tolerance=tolerance)


NATIVE = {
    "activations": lambda m, f: (
        F.silu(F.gelu(F.leaky_relu(f, 0.2))) + F.gelu(f, approximate="tanh").sigmoid()
    ),
    "clamps": lambda m, f: F.relu6(f * 9) - F.hardtanh(f) + f.clamp(min=0.1) - f.clamp_max(0.2),
    "numbers": lambda m, f: (1 - f / 4) * 2 + 0.5 - (-f),
    "parameters": lambda m, f: torch.add(m.gain * f + m.gain[None].exp(), f, alpha=0.3) / (2 + m.gain.abs()),
    "in place": lambda m, f: F.relu(f.mul_(m.gain).add_(1), inplace=True).clone().sub_(f).sigmoid_() + f,
    "no change": lambda m, f: F.dropout(f.contiguous().float().detach(), 0.5, m.training).to(f.device),
    "products": lambda m, f: F.linear(
        f @ torch.eye(8, device=f.device).flip(0), m.gain.outer(m.gain), m.gain
    ),
    "sums of channels": lambda m, f: torch.cat([f, f * 2, f], -1).view(f.size(0), 8, 3).sum(dim=2),
    "casts": lambda m, f: (f * 0 + 1).half().float() + f,
    "a long chain": lambda m, f: sum([f] * 40),
}


@pytest.mark.parametrize("name", NATIVE)
def test_operations_between_layers(name, device):
    def forward(m, x):
        x = m.b(m.a(x))
        return m.down(x.replace_feature(NATIVE[name](m, x.features)))

    check_whole(Written(forward).to(device), scans(device))


Result = collections.namedtuple("Result", "scores coarse rest")


def test_every_layer_and_several_outputs(device):
    def forward(m, x):
        fine = m.a(x.replace_feature(m.embed(x.features)))
        coarse = m.wide(m.down(fine), add_input=m.most(fine))
        joined = sp.JoinTable()([m.up(coarse), m.depthwise(fine)])
        rest = {"grown": m.grow(coarse).dense(False), "pooled": m.head(m.sample(m.mean(joined))), "n": 3}
        return Result(m.head(joined.features), coarse, [rest, fine.indices, x.features.shape[0]])

    layers = {
        "embed": nn.Linear(4, 4),
        "wide": sp.conv.SparseConvolution(3, 8, 8, (5, 1, 2), subm=True, dilation=2, act_type=1),
        "most": sp.SparseMaxPool3d(3, 2, 1),
        "depthwise": sp.SubMConv3d(8, 8, 1, groups=8),
        "grow": sp.SparseConvTranspose3d(8, 4, 2, 2, dilation=2, groups=2),
        "mean": sp.SparseAvgPool3d(2),
        "sample": sp.SparseGlobalMaxPool(),
        "head": nn.Linear(16, 5),
    }
    check_whole(Written(forward, **layers).to(device), scans(device))


def test_a_forward_that_fills_a_dictionary(device):
    def forward(m, batch):
        x = sp.SparseConvTensor(batch["features"], batch["coords"].int(), m.shape, batch["batch_size"])
        fine = m.a(x)
        batch.update({"encoded": m.down(fine), "stride": 2, "scales": {"fine": fine}})
        batch["centres"] = (fine.indices[:, 1:].float() + 0.5) * torch.tensor(m.shape, device=device)
        del batch["features"]
        return batch

    model = Written(forward).to(device)
    model.shape = np.array([41, 19, 32])
    fast = sp.optimize(model)
    for number, x in enumerate(scans(device) * 2):
        batch = {"features": x.features, "coords": x.indices.float(), "batch_size": x.batch_size}
        batch |= {"frame": f"{number}", f"unread{number}": object()}
        expected = model({**batch})
        assert fast(batch) is batch
        assert_alike(batch, expected)
    assert fast.report.native == {"": ["int", "getitem", "float", "add", "tensor", "mul"]}


def test_torch_operations_before_and_after(device):
    def forward(m, x):
        shape = (x.indices[:, 1:].amax(0) + 9).tolist()
        dense = m.down(m.a(sp.SparseConvTensor(x.features.atan(), x.indices, shape, x.batch_size))).dense()
        batch, channels, depth, height, width = dense.shape
        return dense.view(batch, channels * depth, height, width).softmax(1)

    inputs = [scan(device, 40 + size, (size, 9, 9), size // 4) for size in range(4, 28, 4)]
    check_whole(
        Written(forward).to(device),
        inputs,
        ["getitem", "amax", "add", "item", "atan", "view", "softmax"],
    )


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_later_layers_use_the_keys_of_a_result(device, mode):
    model = Written(lambda m, x: m.down(m.a(x))).to(device)
    fast = sp.optimize(model)
    for x in scans(device):
        with mode():
            result, expected = fast(x), model.b(model.up(model(x)))
            assert_alike(model.b(model.up(pickle.loads(pickle.dumps(result)))), expected)
            assert_alike(model.b(model.up(result)), expected)
    assert fast.report.whole


def test_the_result_stands_in_for_the_model(device):
    model, x = trained(BACKBONES["second"]().to(device)), scan(device)
    fast = sp.optimize(model)
    assert "not been called" in str(fast.report)
    assert isinstance(fast, sp.SparseSequential)
    assert [*fast.state_dict()] == [*model.state_dict()]
    for other in (
        fast,
        copy.deepcopy(fast),
        pickle.loads(pickle.dumps(fast)),
        sp.optimize(sp.SparseSequential(fast).eval()),
    ):
        assert_alike(other(x), model(x))
        assert str(other.report) == "The model is one native call."


def test_what_the_first_release_pickled_still_loads():
    stored = torch.load(TESTS / "optimized-0.1.pt", weights_only=False)
    x, fast, int8 = stored["input"], stored["optimized"], stored["int8"]
    assert_alike(fast(x), stored["result"])
    assert_alike(int8(x).features, stored["int8_features"])
    assert fast.report.whole
    assert int8.report.int8.share == stored["report"].int8.share
    assert str(stored["report"]).startswith("The model is one native call")
    assert stored["result"].indice_dict["b"].indices.tolist() == x.indices.tolist()
    with pytest.raises(ValueError, match="100"):
        fast(scan(rows=101, shape=[200], channels=2))


def test_a_module_that_stays_in_pytorch_may_add_a_child():
    def forward(m, x):
        if "late" not in m._modules:
            m.add_module("late", nn.Tanh().eval())
        torch._dynamo.graph_break()
        return m.late(m.a(x).features)

    model, x = Written(forward), scan()
    assert_alike(sp.optimize(model)(x), model.late(model.a(x).features))


def test_slices_of_containers_are_plain_modules():
    def forward(m, x):
        torch._dynamo.graph_break()
        x = m.a(x)
        for block in m.blocks[1:]:
            x = block(x)
        return x

    model, x = Written(forward, blocks=nn.ModuleList(plain(8, 8, None) for _ in range(3))), scan()
    fast = sp.optimize(model)
    assert_alike(fast(x), model(x))
    assert [*fast.report.native] == ["a", "blocks.1", "blocks.2"]
    chain = nn.Sequential(model.a, model.b).eval()
    assert_alike(sp.optimize(sp.optimize(chain))[:1](x), model.a(x))


def test_nothing_is_kept_from_scan_to_scan(device):
    model, inputs = Written(lambda m, x: m.up(m.down(m.a(x)))).to(device), scans(device)
    fast, held = sp.optimize(model), []
    for _ in range(3):
        for x in inputs * 10:
            fast(x)
        gc.collect()
        tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
        held.append((tensors, torch.cuda.memory_allocated() if device == "cuda" else 0))
    assert held[1] == held[2]
    accelerator = weakref.ref(fast._accelerator)
    del fast
    assert accelerator() is None


def test_a_scan_past_a_fixed_bound_is_refused(device):
    model = Written(lambda m, x: m.down(m.a(x))).to(device)
    fast = check_whole(model, [scan(device, 100), scan(device, 10)], row_bound=500)
    for rows in (400, 501):
        with pytest.raises(ValueError, match="500"):
            fast(scan(device, rows))
    x = scan(device, 110)
    assert_alike(fast(x), model(x))


def test_threads_share_one_module(device):
    model, inputs = trained(BACKBONES["second"]().to(device)), scans(device) * 4
    fast = sp.optimize(model)
    with ThreadPoolExecutor(4) as pool:
        results = [*pool.map(torch.no_grad()(fast), inputs)]
    for result, x in zip(results, inputs):
        assert_alike(result, model(x))
    assert_same(results[2].features, results[6].features)
    assert fast.report.whole


def test_bad_arguments_and_inputs():
    with pytest.raises(ValueError, match=r"call model\.eval"):
        sp.optimize(BACKBONES["second"](), int8=sp.Int8([scan()]))
    model = trained(BACKBONES["second"]())
    with pytest.raises(ValueError, match="abacus"):
        sp.optimize(model, device="abacus:0")
    fast = sp.optimize(model)
    for _ in range(2):
        with pytest.raises(ValueError, match="has 5 channels"):
            fast(scan(channels=5))
        with pytest.raises(ValueError, match="axis 0"):
            fast(scan(shape=(8, 16, 16)))
        fast(scan())
        assert fast.report.whole


def test_the_first_call_leaves_no_tensors_to_the_collector():
    fast = sp.optimize(trained(BACKBONES["second"]()))
    gc.collect()
    gc.disable()
    try:
        fast(scan())
        gc.set_debug(gc.DEBUG_SAVEALL)
        gc.collect()
        assert not [thing for thing in gc.garbage if type(thing) is torch.Tensor]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
        gc.enable()
