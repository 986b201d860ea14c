"""Bad input raises an ordinary exception that names it."""

import re

import pytest
import torch
from torch.autograd import forward_ad

import sparsefold.pytorch as sp
from samples import scatter


def tensor(**changes):
    x = scatter("cpu")
    arguments = {"features": x.features, "indices": x.indices, "spatial_shape": [8] * 3, "batch_size": 2}
    return sp.SparseConvTensor(**{**arguments, **changes})


def convolve(x, kernel=3):
    return sp.SubMConv3d(16, 16, kernel)(x)


MISTAKES = {
    "NoneType": (TypeError, lambda: convolve(tensor().replace_feature(None))),
    "of torch.float64": (ValueError, lambda: convolve(tensor(features=torch.zeros(150, 16).double()))),
    "torch.int64": (TypeError, lambda: tensor(indices=torch.zeros(150, 4, dtype=torch.int64))),
    "list": (TypeError, lambda: tensor(features=[1.0])),
    "[150]": (ValueError, lambda: tensor(features=torch.zeros(150))),
    "[8, 8]": (ValueError, lambda: tensor(spatial_shape=[8, 8])),
    "batch_size is 0": (ValueError, lambda: tensor(batch_size=0)),
    "[8, -8, 8]": (ValueError, lambda: convolve(tensor(spatial_shape=[8, -8, 8]))),
    "2^63": (ValueError, lambda: convolve(tensor(spatial_shape=[1 << 30] * 3))),
    "not a Tensor": (TypeError, lambda: convolve(torch.zeros(3, 16))),
    "is a NoneType": (TypeError, lambda: sp.SparseMaxPool3d(2)(tensor().replace_feature(None))),
    "torch.int16": (TypeError, lambda: convolve(tensor(features=torch.zeros(150, 16).short()))),
    "is f16 and the weight f32": (ValueError, lambda: convolve(tensor(features=torch.zeros(150, 16).half()))),
    "7 channels": (ValueError, lambda: convolve(tensor(features=torch.zeros(150, 7)))),
    "[150, 7]": (ValueError, lambda: convolve(tensor(features=torch.zeros(150, 7)), kernel=1)),
    "[149, 16]": (ValueError, lambda: convolve(tensor(features=torch.zeros(149, 16)))),
    "on meta, but the indices are on cpu": (
        ValueError,
        lambda: sp.SubMConv3d(16, 16, 3).to("meta")(tensor()),
    ),
    "compute on meta": (ValueError, lambda: convolve(tensor(indices=tensor().indices.to("meta")))),
    "2-D window": (ValueError, lambda: sp.SubMConv2d(16, 16, 3)(tensor())),
    "1-D window": (ValueError, lambda: sp.SparseConvTranspose1d(16, 16, 3)(tensor())),
    "kernel_size is (3, 3)": (ValueError, lambda: sp.SubMConv3d(16, 16, (3, 3))),
    "kernel_size is 2.5": (TypeError, lambda: sp.SubMConv3d(16, 16, 2.5)),
    "stride is 0": (ValueError, lambda: sp.SparseConv3d(16, 16, 3, 0)),
    "padding is 1": (ValueError, lambda: sp.SparseConv3d(16, 16, 1, 1, 1)),
    "groups, which is 3": (ValueError, lambda: sp.SubMConv3d(16, 16, 3, groups=3)),
    "ndim is 5": (ValueError, lambda: sp.conv.SparseConvolution(5, 16, 16)),
    "replace_feature": (ValueError, lambda: setattr(tensor(), "features", None)),
    "batch sizes 2 and 3": (ValueError, lambda: sp.functional.sparse_add(tensor(), tensor(batch_size=3))),
    "row counts 150 and 9": (ValueError, lambda: sp.AddTable()([tensor(), scatter("cpu", 9)])),
    "no module 0": (IndexError, lambda: sp.SparseSequential()[0]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_the_message_names_the_mistake(message):
    kind, mistake = MISTAKES[message]
    with pytest.raises(kind, match=re.escape(message)):
        mistake()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has no torch.jit.trace")
def test_a_trace_that_would_lose_the_layer_is_refused():
    layer, x = sp.SubMConv3d(16, 16, 3).requires_grad_(False), tensor()
    features = x.features.detach()
    with pytest.raises(RuntimeError, match=r"torch\.jit\.trace"):
        torch.jit.trace(lambda rows: layer(x.replace_feature(rows)).features, features)


@pytest.mark.filterwarnings("ignore")
def test_forward_mode_is_refused():
    layer, x = sp.SubMConv3d(16, 16, 3).requires_grad_(False), tensor()
    features = x.features.detach()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        layer(x.replace_feature(forward_ad.make_dual(features, features)))


def test_a_tensor_whose_memory_was_released_is_refused():
    layer = sp.SubMConv3d(16, 16, 3)
    layer.weight.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="the weight has no"):
        layer(tensor())


def test_exhausted_memory_is_torchs_own_error(device):
    x = scatter(device)
    huge = sp.SparseConvTensor(x.features, x.indices, [1 << 17] * 3, 2)
    with pytest.raises(torch.cuda.OutOfMemoryError if device == "cuda" else RuntimeError, match="allocate"):
        huge.dense()
    assert x.dense().count_nonzero() == x.features.numel()


@pytest.mark.parametrize("kernel", [1, 3])
def test_mixed_devices_are_both_named(gpu, kernel):
    layer, x = sp.SubMConv3d(16, 16, kernel), scatter(gpu)
    with pytest.raises((ValueError, RuntimeError), match=r"(?s)(?=.*cpu)(?=.*cuda)"):
        layer(x)
    assert layer.to(gpu)(x).features.isfinite().all()
