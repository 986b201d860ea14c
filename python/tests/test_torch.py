"""The layers behave as PyTorch's own do."""

import copy
import gc
import io
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import oracle
import sparsefold.pytorch as sp
from samples import TOLERANCE, assert_near, assert_same, hourglass, output_of, scatter, step
from sparsefold import constants


@pytest.mark.parametrize("orders", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_autocast_computes_narrow_and_keeps_gradients_wide(device, dtype, orders):
    layer, x = sp.SubMConv3d(16, 32, 3).to(device), scatter(device)
    inputs = [x.features, *layer.parameters()]
    with torch.autocast(device, dtype):
        output = layer(x).features
        with torch.no_grad():
            assert_same(layer.eval()(x).features, output)
    got = oracle.derivatives(output, inputs, orders)
    assert [tensor.dtype for tensor in got[:4]] == [dtype, *[torch.float32] * 3]
    assert_near(got, oracle.derivatives(layer(x).features, inputs, orders), TOLERANCE[dtype])


def test_a_weight_gradient_under_autocast_never_passes_through_float16(device):
    layer, x = sp.SubMConv3d(16, 32, 3).to(device), scatter(device)
    with torch.autocast(device, torch.float16):
        layer(x.replace_feature(torch.full_like(x.features, 1024))).features.sum().backward()
    assert (layer.weight.grad[:, 1, 1, 1] == 1024 * len(x.features)).all()


def test_nor_does_a_bias_or_its_gradient(device):
    layer, x = sp.SubMConv3d(1, 1, 3).to(device), scatter(device, channels=1)
    with torch.no_grad():
        layer.weight.zero_()[0, 1, 1, 1], layer.bias[0] = 1, 4097
    with torch.autocast(device, torch.float16):
        output = layer(x.replace_feature(torch.full_like(x.features, -4096))).features
    output.backward(torch.full_like(output, 4096))
    assert (output == 1).all()
    assert layer.bias.grad == 4096 * len(output) > torch.finfo(torch.float16).max


def test_a_network_trains_under_autocast(device):
    model, x = hourglass(device), scatter(device)
    got = step(model, x, torch.autocast(device, torch.float16)(lambda x: model(x)))
    assert got[0].dtype == torch.float16
    # Six layers each add their own rounding.
    assert_near(got, step(model, x), 6 * TOLERANCE[torch.float16])


def test_tf32_is_off_until_it_is_asked_for(device, monkeypatch):
    layer, x = sp.SubMConv3d(16, 16, 3).to(device), scatter(device)
    exact = step(layer, x)
    with monkeypatch.context() as patch:
        patch.setattr(constants, "SPCONV_ALLOW_TF32", True)
        # TF32 has float16's mantissa, and a gradient has been through two products.
        assert_near(step(layer, x), exact, 2 * TOLERANCE[torch.float16])
    assert_same(step(layer, x), exact)


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(device, reentrant):
    model, x = hourglass(device), scatter(device)
    expected = step(model, x)
    output = checkpoint(
        lambda rows: model(x.replace_feature(rows)).features, x.features, use_reentrant=reentrant
    )
    output.square().sum().backward()
    assert_same([output, x.features.grad, *(parameter.grad for parameter in model.parameters())], expected)


def test_deterministic_mode_changes_nothing(device):
    model = sp.SparseSequential(sp.SparseConv3d(16, 32, 3, 2, 1), sp.SparseMaxPool3d(2)).to(device)
    x = scatter(device)
    expected = step(model, x)
    torch.use_deterministic_algorithms(True)
    try:
        assert_same(step(model, x), expected)
    finally:
        torch.use_deterministic_algorithms(False)


def _saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, _saved_and_loaded])
def test_a_used_model_can_be_copied(device, duplicate):
    model, x = hourglass(device), scatter(device)
    model.add(sp.SparseMaxPool3d(2))
    expected = step(model, x)
    twin = duplicate(model)
    twin.load_state_dict(model.state_dict())
    del model
    assert_same(step(twin, x), expected)


def test_a_parametrised_weight_is_used():
    layer, x = sp.SubMConv3d(16, 16, 3, bias=False), scatter("cpu")
    expected = layer(x).features
    nn.utils.parametrizations.weight_norm(layer).parametrizations.weight.original0.data *= 2
    assert_near(layer(x).features, 2 * expected)


def test_changing_a_saved_input_is_caught():
    layer, x = sp.SubMConv3d(16, 16, 3), scatter("cpu")
    y = layer(x)
    x.features.detach().zero_()
    with pytest.raises(RuntimeError, match="inplace"):
        y.features.sum().backward()


def test_a_frozen_layer_does_not_keep_its_input():
    layer, x = sp.SubMConv3d(16, 16, 3).requires_grad_(False), scatter("cpu")
    x = x.replace_feature(x.features + 1)
    watched, output = weakref.ref(x.features), layer(x).features
    del x
    assert output.requires_grad
    assert watched() is None


def test_a_pass_is_freed_without_the_collector(device):
    model, x = hourglass(device), scatter(device)
    gc.disable()
    try:
        y = model(x)
        watched = [
            weakref.ref(tensor) for tensor in (x.indices, y.indice_dict["down"].out_indices, y.features)
        ]
        del x, y
        assert [reference() for reference in watched] == [None] * 3
    finally:
        gc.enable()


@pytest.fixture
def backward_in_this_thread():
    """Autograd's own thread may hold the gradients for a moment after a backward pass has returned."""
    with torch.autograd.set_multithreading_enabled(False):
        yield


def test_gpu_memory_is_torchs_and_is_given_back(gpu, backward_in_this_thread):
    layer, x = sp.SubMConv3d(32, 32, 3).to(gpu), scatter(gpu, 100_000, 32, [64] * 3)
    step(layer, x)
    gc.collect()
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    with torch.no_grad():
        y = layer(x)
    # The output is there, and the features were never gathered once for each offset.
    assert y.features.nbytes < torch.cuda.max_memory_allocated() - before < 27 * x.features.nbytes / 4
    del y
    step(layer, x)
    assert torch.cuda.memory_allocated() == before


def test_threads_share_a_model_and_its_rulebooks(device):
    model, x = hourglass(device).eval(), scatter(device)
    x = model[0](x).replace_feature(x.features)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: step(model, x), range(12)))
    assert_same(results, [step(model, x)] * 12)


def test_eager_use_loads_neither_a_driver_nor_the_compiler():
    program = """if True:
        import os, sys, sparsefold
        assert "torch" not in sys.modules
        assert not os.path.exists("/proc/self/maps") or "libcuda" not in open("/proc/self/maps").read()
        import torch, samples
        samples.hourglass("cpu")(samples.scatter("cpu")).dense()
        print(torch.cuda.is_initialized(), "torch._dynamo" in sys.modules)
    """
    assert output_of("-c", program).split() == ["False", "False"]


def test_notices_reach_pythons_logging(device, tmp_path):
    program = f"""if True:
        import logging, sys, samples
        logging.basicConfig(stream=sys.stdout)
        samples.submanifold_stack("{device}")(samples.scatter("{device}"))
    """
    (tmp_path / "tuning.sqlite").write_text("This is no database.")
    assert "WARNING:sparsefold:" in output_of("-c", program, SPARSEFOLD_CACHE_DIR=str(tmp_path))
