"""`optimize` keeps to the model's answer: it follows a change, or leaves the work to PyTorch."""

import ctypes
import random

import numpy as np
import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from backbones import Written, assert_alike, scan, scans
from sparsefold._graph import lowering, program
from sparsefold._torch import internals, operators

pytestmark = pytest.mark.usefixtures("no_grad")


def hourglass(m, x):
    x = m.up(m.down(m.a(x)))
    return m.b(x.replace_feature(x.features * m.gain)) if getattr(m, "is_long", True) else x


def swap_memory(m):
    m.b.weight.data, m.up.weight.data = m.up.weight.data, m.b.weight.data


def fused_step(m):
    m.b.weight.grad = torch.ones_like(m.b.weight)
    torch.optim.SGD([m.b.weight], 0.1, fused=True).step()


CHANGES = {
    "in place": lambda m: m.b.weight.mul_(2),
    "through data": lambda m: m.b.bias.data.add_(1),
    "other memory": lambda m: setattr(m.gain, "data", m.gain.data * 2),
    "swapped memory": swap_memory,
    "another parameter": lambda m: setattr(m.down, "bias", None),
    "statistics": lambda m: m.a[1].running_var.fill_(9),
    "a foreach write": lambda m: torch._foreach_mul_([m.b.weight.data], -1),
    "a fused optimiser": fused_step,
    "a replaced parameter": lambda m: setattr(m.b, "weight", nn.Parameter(m.b.weight * 2)),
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
    fast = sp.optimize(model)
    # After a few calls the guards are checked only once the work has started.
    before = [fast(x) for _ in range(4)][-1]
    CHANGES[name](model)
    results = [fast(x), fast(x)]
    assert_alike(results, [model(x)] * 2)
    assert not torch.allclose(before.features, results[0].features)
    assert fast.report.whole == (name != "training")


def test_each_of_two_optimised_models_sees_a_change(device):
    model, x = Written(hourglass).to(device), scan(device)
    both = sp.optimize(model), sp.optimize(model)
    for _ in range(2):
        assert_alike([fast(x) for fast in both], [model(x)] * 2)
        model.b.bias.data.add_(1)


def test_weights_that_never_rest_are_read_where_they_are():
    model, x = Written(hourglass), scan()
    fast, built = sp.optimize(model), []
    for change in [1] * 8 + [0] * 6:
        model.b.bias.add_(change)
        assert_alike(fast(x), model(x))
        built.append(fast._accelerator.traces[0].program.built)
    assert built[0] is not built[1]
    assert built[5] is built[7] is not built[-1]
    assert fast.report.whole


def test_a_change_to_any_one_element_is_followed(device):
    model, x = Written(hourglass, b=sp.SubMConv3d(8, 100, 3, indice_key="fine")).to(device), scan(device)
    # This weight has no alignment, and is larger than one piece of the hash.
    model.b.weight.data = torch.randn(1 + 21600, device=device)[1:].view_as(model.b.weight)
    fast = sp.optimize(model)
    for weight, at in ((model.b.weight, 0), (model.b.weight, -1), (model.up.weight, 999), (model.b.bias, -1)):
        before = fast(x).features
        weight.data.view(-1)[at] += 1000
        assert_alike(fast(x), model(x))
        assert not torch.equal(fast(x).features, before)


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
def test_each_side_of_a_branch_is_followed(name):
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
    if name in ("rows", "the batch", "the grid"):
        assert fast.report.whole
    else:
        assert (
            f"branches on a row count or on a tensor's values, or uses one as a number at {__file__}:"
            in fast.report.in_pytorch[""]
        )


def test_a_rare_path_in_pytorch_leaves_the_usual_one_native():
    def forward(m, x):
        if x.features.shape[0] < 2:
            torch._dynamo.graph_break()
        return m.a(x) if x.features.shape[0] else None

    model = Written(forward)
    fast = sp.optimize(model)
    for x in scans() * 4:
        assert_alike(fast(x), model(x))
        assert not len(x.features) or fast.report.whole == (len(x.features) > 1)


def test_a_level_that_vanishes_takes_the_models_own_branch(device):
    def forward(m, x):
        coarse = m.shrink(m.a(x))
        fine = m.grow(coarse)
        return fine if coarse.features.shape[0] > 0 else fine.replace_feature(fine.features + 1)

    layers = {
        "shrink": sp.SparseConv3d(8, 8, 2, 2, indice_key="k"),
        "grow": sp.SparseInverseConv3d(8, 8, 2, "k"),
    }
    model, x = Written(forward, **layers).to(device), scan(device, 30, (5, 5, 5))
    fast, edge = sp.optimize(model), scan(device, 30, (5, 5, 5))
    edge.indices[:, 1] = 4
    for each in (x, x, x, edge, x):
        assert_alike(fast(each), model(each))
    assert fast.report.whole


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


def a_skip_and_a_gap(m, x):
    skip = m.a(x)
    y = m.b(skip.replace_feature(skip.features.atan()))
    return m.b(m.up(m.down(y)) + skip), skip


def compare_with_eager(function):
    results = []
    for prepare in (lambda model: model, sp.optimize):
        torch.manual_seed(0)
        random.seed(0)
        np.random.seed(0)
        model, inputs = prepare(Written(function)), scans()[:3]
        results.append([*map(model, inputs), inputs])
    assert_alike(*results)
    return model.report


OUTSIDE = torch.ones(8)
DIVIDED = {
    "atan": between(lambda m, f: f.atan()),
    "zero_": between(through_a_view),
    "mul": between(lambda m, f: f * OUTSIDE),
    "view_as": between(lambda m, f: torch.from_numpy(f.numpy() * 2)),
    "setitem": moving_the_sites,
}


@pytest.mark.parametrize("operation", DIVIDED)
def test_other_operations_run_between_segments(operation):
    report = compare_with_eager(DIVIDED[operation])
    assert not report.whole
    assert f"{operation} at {__file__}:" in "".join(report.splits[""])
    assert "The model is native in segments, divided by" in str(report)


def test_a_key_of_other_sites_is_followed():
    assert compare_with_eager(borrowing_a_key).whole


def writing_through_dropout(m, features):
    torch.nn.functional.dropout(features, 0.5, m.training)[:, :2].zero_()
    return features


def test_idle_dropout_shares_its_operands_memory():
    compare_with_eager(between(writing_through_dropout))


def test_one_row_is_contiguous_however_it_is_sliced():
    def forward(m, x):
        features = m.down(m.a(x)).features
        features[:, :2].contiguous().mul_(0)
        return features * 2

    model, x, one_cell = Written(forward), scan(), scan()
    one_cell.indices.zero_()
    fast = sp.optimize(model)
    for each in (x, one_cell, x):
        assert_alike(fast(each), model(each))


def test_segments_share_their_rulebooks(monkeypatch):
    model, x, lists = Written(a_skip_and_a_gap), scan(), []
    fast = sp.optimize(model)
    assert_alike(fast(x), model(x))
    monkeypatch.setattr(
        program, "attached", lambda *coords: lists.append(operators.attached(*coords)) or lists[-1]
    )
    fast(x)
    assert len(lists) == 3
    assert all(rulebooks is lists[0][1] for _, rulebooks in lists)
    # One is submanifold, and one strided.
    assert len(lists[0][1]) == 2


REFUSED = {
    "uses one as a number": between(lambda m, f: f * len(range(f.shape[0]))),
    "draws random numbers": between(lambda m, f: f + torch.rand(8)),
    "random": between(lambda m, f: f + random.random()),
    "draws Python's random numbers": between(lambda m, f: f + random.uniform(0, 1)),
    "cannot be traced at": between(lambda m, f: f + np.random.rand()),
    "in place": changing_the_input,
    "it calls sparse_add": lambda m, x: sp.functional.sparse_add(m.a(x), m.b(m.a(x))),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_cannot_be_taken_over_stays_in_pytorch(reason):
    report = compare_with_eager(REFUSED[reason])
    assert reason in report.in_pytorch[""]
    assert report.native == {"a": []}
    assert "a is one native call." in str(report)


@pytest.mark.parametrize("function", [swallowing, counting])
def test_pythons_own_behaviour_is_kept(function):
    compare_with_eager(between(function))


def test_a_write_that_torch_cannot_see_is_kept():
    def forward(m, x):
        features = m.a(x).features
        copy = torch.zeros_like(features)
        ctypes.memmove(copy.data_ptr(), features.data_ptr(), features.nbytes)
        return copy

    assert "" in compare_with_eager(forward).in_pytorch


@pytest.mark.parametrize(("dtype", "error"), [(torch.float32, 1.001), (torch.bfloat16, 1.2)])
def test_a_wrong_segment_is_caught_by_its_first_result(monkeypatch, dtype, error):
    wrong = [lambda call, input: lowering.LOWERINGS["mul"][0](call, input, error)]
    monkeypatch.setitem(lowering.LOWERINGS, "clone", wrong)
    model, x = Written(lambda m, x: m.a(x).features.clone()).to(dtype), scan(dtype=dtype)
    fast = sp.optimize(model)
    assert_alike(fast(x), model(x), 1e-2 if dtype is torch.bfloat16 else 1e-5)
    assert "differs from PyTorch's by more than rounding" in fast.report.in_pytorch[""]


def test_without_dynamos_cache_the_results_are_the_same(monkeypatch):
    monkeypatch.setattr(internals, "_cache_entries", lambda code: [])
    model, x = Written(hourglass), scan()
    fast = sp.optimize(model)
    for eps in (1e-3, 1e-3, 2.0, 1e-3):
        model.a[1].eps = eps
        assert_alike(fast(x), model(x))
        assert fast.report.whole


def test_a_key_that_comes_with_the_input_is_used():
    model, x = Written(lambda m, y: m.b(m.b(y))), scan()
    fast, y = sp.optimize(model), model.a(x)
    for _ in range(2):
        assert_alike(fast(y), model(y))
        assert fast.report.whole
        y.indices = y.indices.flip(0)


def test_a_key_outlives_changes_to_the_indices():
    model, x = Written(lambda m, x: m.down(m.a(x))), scan()
    fast = sp.optimize(model)
    first, second, expected = fast(x), fast(x), model.up(model(x)).features
    first.indices[:, 1:] *= 2
    assert_alike(model.up(first).features, expected)
    x.indices[:, 1:] //= 2
    assert_alike(model.up(second).features, expected)
