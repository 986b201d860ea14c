"""`SparseSequential` runs a convolution with its eval-mode norm and ReLU as one call, and hides that well."""

import copy
from functools import partial

import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from backbones import scan, trained
from samples import assert_near, torch_operations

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
def test_it_follows_the_norm_and_calls_no_torch_operation(device, autocast):
    model, x = stack(device), scan(device)
    with torch.autocast(device, torch.float16, enabled=autocast):
        model(x)
        for tensor in (*model[1].parameters(), model[1].running_mean, model[4].running_var):
            tensor.data += 0.5
        expected = one_by_one(model, x)
        with torch_operations() as called:
            found = model(x).features
            assert model(scan(device, 0)).features.shape == (0, 32)
    assert "aten::mm" in called or "aten::addmm" in called
    assert not called & {"aten::batch_norm", "aten::relu"}
    assert found.dtype == expected.dtype
    assert_near(found, expected)


@pytest.mark.parametrize("rows", [300, 0])
@pytest.mark.parametrize("autocast", [False, True])
def test_training_gives_two_orders_of_the_modules_own_gradients(device, autocast, rows):
    def step(model, compute):
        features = x.features.clone().requires_grad_()
        with torch.autocast(device, torch.float16, enabled=autocast):
            output = compute(x.replace_feature(features))
        inputs = [features, model[0].weight, model[1].weight, model[1].bias, model[3].weight]
        loss = output.float().sin().sum()
        first = torch.autograd.grad(loss, inputs, retain_graph=True)
        again = torch.autograd.grad(loss, inputs, create_graph=True)
        second = (
            [] if autocast or not rows else torch.autograd.grad(sum(g.sin().sum() for g in again), inputs)
        )
        return [output, *first, *again, *second, model[1].running_var, model[4].running_mean]

    model, x = sp.SparseSequential(*[*stack(device)][:5]).train(), scan(device, rows)
    other = copy.deepcopy(model)
    with torch.enable_grad():
        found, expected = step(model, lambda x: model(x).features), step(other, partial(one_by_one, other))
    assert ("ConvolutionAndNorm" in found[0].grad_fn.name()) == (rows > 0)
    assert_near(found, expected, 2e-2 if autocast else 2e-4)


def test_a_unit_that_runs_twice_has_exact_second_order_gradients():
    unit, x = (
        [sp.SubMConv3d(4, 4, 3, bias=False), nn.BatchNorm1d(4), nn.BatchNorm1d(4)],
        scan(shape=(8, 8, 8)),
    )
    model, found = sp.SparseSequential(*unit, *unit), []
    with torch.enable_grad():
        for output in model(x).features, one_by_one(model, x):
            inputs = [unit[0].weight, unit[2].weight]
            first = torch.autograd.grad(output.sin().sum(), inputs, create_graph=True)
            found.append([*first, *torch.autograd.grad(sum(part.square().sum() for part in first), inputs)])
    assert_near(*found, 1e-3)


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
