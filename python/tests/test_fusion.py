"""`SparseSequential` runs a convolution with its eval-mode norm and ReLU as one call, and hides that well."""

import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from backbones import scan, trained
from samples import assert_near

pytestmark = pytest.mark.usefixtures("no_grad")


def stack(device):
    return trained(
        sp.SparseSequential(
            *(sp.SubMConv3d(4, 18, 3), nn.BatchNorm1d(18, eps=0.1), nn.ReLU()),
            *(sp.SparseConv3d(18, 32, 2, 2, bias=False), nn.BatchNorm1d(32, affine=False)),
            *(sp.SubMConv3d(32, 32, 1), nn.BatchNorm1d(32), nn.ReLU()),
        ).to(device)
    )


def one_by_one(model, x):
    for module in model:
        x = module(x) if isinstance(module, sp.SparseModule) else x.replace_feature(module(x.features))
    return x.features


@pytest.mark.parametrize("autocast", [False, True])
def test_it_follows_the_norm_and_calls_no_torch_operation(device, autocast, monkeypatch):
    model, x = stack(device), scan(device)
    with torch.autocast(device, torch.float16, enabled=autocast):
        model(x)
        for tensor in (*model[1].parameters(), model[1].running_mean, model[4].running_var):
            tensor.data += 0.5
        expected = one_by_one(model, x)
        monkeypatch.delattr(nn.functional, "batch_norm")
        monkeypatch.delattr(nn.functional, "relu")
        found = model(x).features
        assert model(scan(device, 0)).features.shape == (0, 32)
    assert found.dtype == expected.dtype
    assert_near(found, expected)


class Shifted(sp.SubMConv3d):
    def forward(self, input):
        return super().forward(input).minus()


VISIBLE = {
    "a hook on the convolution": lambda model: model[0].register_forward_hook(lambda _, __, y: y.minus()),
    "a hook on the norm": lambda model: model[1].register_forward_pre_hook(lambda _, args: -args[0]),
    "a hook on the ReLU": lambda model: model[2].register_forward_hook(lambda _, __, y: -y),
    "another forward": lambda model: setattr(model[2], "forward", torch.tanh),
    "a subclass": lambda model: setattr(model[0], "__class__", Shifted),
    "training": lambda model: model[1].train(),
    "no statistics": lambda model: model.add_module(
        "1", nn.BatchNorm1d(18, affine=False, track_running_stats=False).eval()
    ),
}


@pytest.mark.parametrize("name", VISIBLE)
def test_whatever_could_tell_still_sees_each_module(name):
    model, x = stack("cpu"), scan()
    before = model(x).features
    VISIBLE[name](model)
    assert_near(model(x).features, one_by_one(model, x))
    assert not torch.allclose(model(x).features, before)
