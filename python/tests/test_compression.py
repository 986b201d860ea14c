"""int8 calibration and 2:4 pruning."""

import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from backbones import BACKBONES, Written, assert_alike, run_file, scan, scans, trained
from samples import assert_same


def distance(found, expected):
    return float((found.double() - expected.double()).norm() / expected.double().norm())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", BACKBONES)
def test_int8_through_optimize_and_export(name, dtype, device, tmp_path, no_grad):
    model = trained(BACKBONES[name]()).to(device, dtype)
    x = scan(device, 1500, dtype=dtype)
    int8 = sp.Int8([x])
    fast, report = sp.optimize(model, int8=int8), sp.export(model, x, tmp_path / "int8", int8=int8)
    assert fast.report.int8 == report
    assert [layer.int8 for layer in report.layers] == [False] + [True] * (len(report.layers) - 1)
    assert 0.9 < report.share < 1
    assert all(0.001 < layer.input_error < 0.05 for layer in report.layers[1:])
    assert distance(fast(x).features, model(x).features) == pytest.approx(report.layers[-1].error, abs=0.01)
    assert 0.003 < report.layers[-1].error < 0.3
    for x in scans(device, dtype):
        assert_same(run_file(tmp_path / "int8", x)["output"][0], fast(x).features)


def test_every_kind_of_reader_gets_a_value_in_its_own_type(device, no_grad):
    def forward(m, x):
        a = m.a(x)
        b = m.b(a) + a
        joined = b.replace_feature(torch.cat([b.features * 50, a.features], 1))
        return m.grouped(joined), m.up(m.down(b) + m.pool(b)), m.again(m.b(b))

    layers = {
        "grouped": sp.SubMConv3d(16, 8, 3, groups=2),
        "pool": sp.SparseAvgPool3d(3, 2, 1),
        "again": sp.SubMConv3d(8, 8, 1),
    }
    model, x = Written(forward, **layers).to(device), scan(device, 1500)
    fast = sp.optimize(model, int8=sp.Int8([x], keep=["down"]))
    assert [layer.name for layer in fast.report.int8.layers if not layer.int8] == ["a.0", "down"]
    assert "% of the FLOPs are in int8" in str(fast.report)
    for found, expected in zip(fast(x), model(x)):
        errors = map(distance, found.features.T, expected.features.T)
        assert 0 < max(errors) < 0.04

    model.b.weight.mul_(100)
    assert distance(fast(x)[2].features, model(x)[2].features) < 0.04
    assert fast.report.int8 is not None


def test_int8_says_what_is_wrong():
    model = Written(lambda m, x: m.b(m.a(x)))
    overflowing = scan()
    overflowing.features[0] = torch.inf
    for int8, message in (
        (sp.Int8([scan()], keep=["c"]), 'no convolution named "c"'),
        (sp.Int8([scan(rows=0)]), "a scan that has rows"),
        (sp.Int8([scan(), overflowing]), "not finite"),
        (sp.Int8([scan(), scan(dtype=torch.float16)]), "scan 1 differs"),
    ):
        with pytest.raises(ValueError, match=message):
            sp.optimize(model, int8=int8)


def test_pruning_keeps_the_largest_through_fine_tuning(device):
    model = sp.SparseSequential(
        sp.SubMConv3d(4, 32, 3), sp.SubMConv3d(32, 32, 3), sp.SubMConv3d(32, 64, 1), sp.SubMConv3d(64, 2, 3)
    ).to(device)
    x, keys = scan(device), {*model.state_dict()}
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)

    def step():
        optimizer.zero_grad()
        model(x).features.square().mean().backward()
        optimizer.step()

    def runs():
        """Each run of four input channels, in the matrices that the two pruned layers multiply by."""
        return torch.cat([model[1].weight.reshape(-1, 4), model[2].weight.reshape(32, 64).T.reshape(-1, 4)])

    step()
    before = runs()
    assert sp.prune_two_of_four(model, keep=["3"]) == ["1", "2"]
    assert sp.prune_two_of_four(model, keep=["3"]) == []
    pruned = runs()
    assert_same(pruned, before.where(before.abs() > before.abs().kthvalue(2, keepdim=True).values, 0))
    step()
    assert_same(runs() == 0, pruned == 0)
    assert not torch.equal(runs(), pruned)

    with torch.no_grad():
        fast, expected = sp.optimize(model.eval()), model(x)
        assert_alike(fast(x), expected)
        assert fast.report.whole
        sp.finish_pruning(model)
        assert {*model.state_dict()} == keys
        assert isinstance(model[1].weight, nn.Parameter)
        assert_alike([model(x), fast(x)], [expected] * 2)
        assert_alike(
            fast.half()(x.replace_feature(x.features.half())).features.float(), expected.features, 5e-3
        )
