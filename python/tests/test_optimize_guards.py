"""`optimize` keeps to the model's answer: it follows a change, or leaves the work to PyTorch."""

import ctypes

import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from backbones import Written, assert_alike, scan, scans

pytestmark = pytest.mark.usefixtures("no_grad")


def hourglass(m, x):
    x = m.up(m.down(m.a(x)))
    return m.b(x.replace_feature(x.features * m.gain)) if getattr(m, "is_long", True) else x


def swap_memory(m):
    m.b.weight.data, m.up.weight.data = m.up.weight.data, m.b.weight.data


CHANGES = {
    "in place": lambda m: m.b.weight.mul_(2),
    "through data": lambda m: m.b.bias.data.add_(1),
    "other memory": lambda m: setattr(m.gain, "data", m.gain.data * 2),
    "swapped memory": swap_memory,
    "another parameter": lambda m: setattr(m.down, "bias", None),
    "statistics": lambda m: m.a[1].running_var.fill_(9),
    "a checkpoint": lambda m: m.load_state_dict(Written(hourglass).state_dict()),
    "a setting": lambda m: setattr(m.a[1], "eps", 3.0),
    "a flag": lambda m: setattr(m, "is_long", False),
    "a geometry": lambda m: m.down.padding.__setitem__(0, 0),
    "another module": lambda m: m.a.add_module("2", nn.Sigmoid().eval()),
    "training": lambda m: m.a[1].train(),
    "a hook": lambda m: m.a[0].register_forward_hook(lambda _, __, y: y.minus()),
    "a hook on the model": lambda m: m.register_forward_pre_hook(lambda _, args: args[0].minus()),
}


@pytest.mark.parametrize("name", CHANGES)
def test_changes_to_the_model_are_followed(name, device):
    model, x = Written(hourglass).to(device), scan(device)
    twins = sp.optimize(model), sp.optimize(model)
    before = [fast(x) for fast in twins * 2][-1]
    CHANGES[name](model)
    results = [fast(x) for fast in twins]
    assert_alike(results, [model(x)] * 2)
    assert not torch.allclose(before.features, results[0].features)
    assert twins[0].report.whole == (name not in ("training", "a hook"))


def test_weights_in_foreign_memory_are_followed():
    model, x, array = Written(hourglass), scan(), torch.randn(8).numpy()
    model.gain.data = torch.from_numpy(array)
    fast = sp.optimize(model)
    fast(x)
    array *= 3
    assert_alike(fast(x), model(x))


def test_gradients_come_from_pytorch(device, caplog):
    model, x = Written(hourglass).to(device), scan(device)
    fast = sp.optimize(model)
    fast(x)
    with torch.enable_grad():
        assert fast(x).features.requires_grad
        assert "torch.no_grad()" in fast.report.in_pytorch[""]
        assert "torch.no_grad()" in caplog.text
        model.requires_grad_(False)
        fast(x)
        assert fast.report.whole
        assert fast(x.replace_feature(x.features.clone().requires_grad_())).features.requires_grad
        model.gain.requires_grad_()
        assert fast(x).features.requires_grad


BRANCHES = {
    "values": lambda x, y: y.features.mean() > 0,
    "an item": lambda x, y: y.features.sum().item() > 0,
    "rows": lambda x, y: x.features.shape[0] > 100,
    "inner rows": lambda x, y: y.indices.shape[0] % 2,
    "the batch": lambda x, y: x.batch_size == 1,
    "the grid": lambda x, y: y.spatial_shape[0] < 16,
}


@pytest.mark.parametrize("name", BRANCHES)
def test_each_side_of_a_branch_is_recorded(name):
    taken = set()

    def forward(m, x):
        y = m.down(x)
        return m.up(y) if BRANCHES[name](x, y) else y

    model = Written(forward)
    nn.init.constant_(model.down.weight, 1)
    fast = sp.optimize(model)
    for number in range(1, 9):
        x = scan("cpu", 30 * number + number // 2, (8 * number, 8, 8), 1 + number % 2, 8)
        x = x.replace_feature(x.features + (-3) ** (1 + number % 2))
        assert_alike(fast(x), model(x))
        taken.add(model(x).indices is x.indices)
    assert len(taken) == 2
    assert fast.report.whole


def test_a_rare_path_in_pytorch_leaves_the_usual_one_native():
    model = Written(lambda m, x: m.a(x) if x.features.shape[0] else None)
    fast = sp.optimize(model)
    for x in scans()[1:3] * 4:
        assert_alike(fast(x), model(x))
        assert fast.report.whole == (len(x.features) > 0)


def between(function):
    def forward(m, x):
        x = m.down(m.a(x))
        return m.b(m.up(x.replace_feature(function(m, x.features))))

    return forward


def through_a_view(m, features):
    features[:, :2].zero_()
    return features


def swallowing(m, features):
    try:
        return features * len(features)
    except:  # noqa: E722
        return features


def counting(m, features):
    m.calls = getattr(m, "calls", 0) + 1
    return features * m.calls


def changing_the_input(m, x):
    x.features.mul_(2)
    return hourglass(m, x)


def moving_the_sites(m, x):
    x = m.down(m.a(x))
    x.indices[:, 1:] //= 2
    return m.b(sp.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size))


def borrowing_a_key(m, x):
    y = sp.SparseConvTensor(x.features, x.indices.flip(0), x.spatial_shape, x.batch_size)
    y = m.a(y)
    x = sp.SparseConvTensor(y.features, x.indices, x.spatial_shape, x.batch_size, indice_dict=y.indice_dict)
    return m.b(x)


OUTSIDE = torch.ones(8)
REFUSED = {
    "reads the result of tanh": between(lambda m, f: f.tanh()),
    "reads the result of zero_": between(through_a_view),
    "row count": between(swallowing),
    "as a number": between(lambda m, f: f * len(range(f.shape[0]))),
    "out of torch, with numpy": between(lambda m, f: torch.from_numpy(f.numpy() * 2)),
    "not its own": between(lambda m, f: f * OUTSIDE),
    "random": between(lambda m, f: f + torch.rand(8)),
    "attributes": between(counting),
    "in place": changing_the_input,
    "sites it did not make": moving_the_sites,
    "b reads a tensor": borrowing_a_key,
    "merges or filters": lambda m, x: sp.functional.sparse_add(m.a(x), m.b(m.a(x))),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_taken_over_stays_in_pytorch(reason):
    results = []
    for prepare in (lambda model: model, sp.optimize):
        torch.manual_seed(0)
        model, inputs = prepare(Written(REFUSED[reason])), scans()
        results.append([*map(model, inputs), inputs])
    assert_alike(*results)
    assert reason in model.report.in_pytorch[""]
    assert model.report.native == {"a": []}
    assert "a is one native call." in str(model.report)


def test_a_write_that_torch_cannot_see_is_noticed():
    address = torch._C._data_address

    def forward(m, x):
        features = m.a(x).features
        copy = torch.zeros_like(features)
        with torch._C.DisableTorchFunction():
            ctypes.memmove(address(copy), address(features), features.nbytes)
        return copy

    model, x = Written(forward), scan()
    fast = sp.optimize(model)
    assert_alike(fast(x), model(x))
    assert "does not reproduce" in fast.report.in_pytorch[""]


def test_a_key_that_comes_with_the_input_is_checked():
    model, x = Written(None), scan()
    fast, y = sp.optimize(sp.SparseSequential(model.b).eval()), model.a(x)
    assert_alike(fast(y), model.b(y))
    assert fast.report.whole
    y.indices = y.indices.flip(0)
    assert_alike(fast(y), model.b(y))
    assert "reuses the key 'fine'" in fast.report.in_pytorch[""]


def test_a_key_outlives_changes_to_the_indices_or_says_so():
    model, x = Written(lambda m, x: m.down(m.a(x))), scan()
    fast = sp.optimize(model)
    first, second, expected = fast(x), fast(x), model.up(model(x)).features
    first.indices[:, 1:] *= 2
    assert_alike(model.up(first).features, expected)
    x.indices[:, 1:] //= 2
    with pytest.raises(RuntimeError, match="changed in place"):
        model.up(second)
