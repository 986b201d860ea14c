"""Batch norm, a residual and a ReLU as one operation, against torch's three."""

import copy

import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp


def sparse(features):
    indices = torch.tensor([[0, x] for x in range(len(features))], dtype=torch.int32, device=features.device)
    return sp.SparseConvTensor(features, indices.reshape(-1, 2), [max(len(features), 1)], 1)


def is_fused(output):
    return type(output.grad_fn).__name__ == "_BatchNormBackward"


def pair(device, relu=True, **options):
    """A fused norm, and torch's in float64."""
    fused = sp.FusedBatchNorm(12, relu=relu, **options).to(device)
    for parameter in fused.parameters():
        nn.init.normal_(parameter)
    plain = nn.BatchNorm1d(12, **options).to(device).double()
    plain.load_state_dict(fused.state_dict())
    return fused, plain


@pytest.mark.parametrize("relu", [True, False])
@pytest.mark.parametrize("added", [0, 1])
@pytest.mark.parametrize("options", [{"momentum": 0.3}, {"affine": False}, {"track_running_stats": False}])
def test_values_statistics_and_two_orders_of_gradients_are_torchs(device, relu, added, options):
    fused, plain = pair(device, relu, **options)
    values = torch.randn(3, 50, 12, device=device)

    def step(norm, dtype, compute):
        *operands, upstream = (part.to(dtype).requires_grad_() for part in values[1 - added :])
        output = compute(*operands)
        inputs = [*operands, *norm.parameters()]
        first = torch.autograd.grad(output, inputs, upstream, retain_graph=True)
        again = torch.autograd.grad(output, inputs, upstream, create_graph=True)
        second = torch.autograd.grad(sum(part.sin().sum() for part in again), [operands[0], upstream])
        return output, *first, *second, *norm.buffers()

    def by_torch(features, residual=0):
        output = plain(features) + residual
        return output.relu() if relu else output

    actual, expected = step(fused, torch.float32, fused), step(plain, torch.float64, by_torch)
    assert is_fused(actual[0])
    torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_features_keep_float32_parameters(device, dtype):
    fused, plain = pair(device)
    features = torch.randn(300, 12, device=device).to(dtype)
    output, expected = fused(features), plain(features.double()).relu()
    output.float().sum().backward()
    expected.sum().backward()
    assert is_fused(output)
    torch.testing.assert_close(output, expected.to(dtype))
    torch.testing.assert_close(fused.weight.grad, plain.weight.grad.float(), rtol=1e-4, atol=1e-4)


def test_a_sequence_fuses_its_norm_unless_something_watches_it(device):
    model = sp.SparseSequential(nn.BatchNorm1d(12), nn.ReLU(inplace=True)).to(device)
    plain, features = nn.Sequential(*copy.deepcopy(model)), torch.randn(50, 12, device=device)
    version = model[0].num_batches_tracked._version
    output = model(sparse(features)).features
    assert is_fused(output)
    assert model[0].num_batches_tracked._version > version
    torch.testing.assert_close((output, model.state_dict()), (plain(features), plain.state_dict()))

    seen = []
    for register in model[1].register_forward_hook, model[0].register_forward_pre_hook:
        with register(lambda *_: seen.append(1)):
            torch.testing.assert_close(model(sparse(features)).features, output)
    model[1].inplace = False
    with model[0].register_full_backward_hook(lambda *_: seen.append(1)):
        model(sparse(features.requires_grad_())).features.sum().backward()
    assert len(seen) == 3


def test_torch_keeps_the_cases_that_are_its_own(device):
    features = torch.randn(50, 12, device=device)
    for options, change, rows in [
        ({"momentum": None}, "float", 50),
        ({}, "double", 50),
        ({}, "eval", 50),
        ({}, "float", 0),
    ]:
        fused, plain = pair(device, **options)
        getattr(fused, change)()
        plain.train(fused.training)
        given = features[:rows].to(fused.weight.dtype)
        output = fused(sparse(given), sparse(given)).features
        assert not is_fused(output)
        torch.testing.assert_close(output, (plain(given.double()) + given).relu().to(given.dtype))
    with pytest.raises(ValueError, match="more than 1 value"):
        pair(device)[0](features[:1])
    with pytest.raises(ValueError, match="shape"):
        pair(device)[0](features[:, :5])


def test_a_fused_norm_can_be_traced_and_optimised(device, no_grad):
    model = sp.SparseSequential(sp.SubMConv1d(12, 12, 3), pair(device)[0]).to(device).eval()
    x = sparse(torch.randn(50, 12, device=device))
    for changed in torch.fx.symbolic_trace(model), sp.optimize(model):
        torch.testing.assert_close(changed(x).features, model(x).features, rtol=1e-4, atol=1e-4)
