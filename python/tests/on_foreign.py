"""Tests on the stand-in for a device that sparsefold cannot address. `test_staging` runs them."""

import copy
import gc
import logging
import uuid
from types import SimpleNamespace

import pytest
import torch
from torch import nn

import fronts
import sparsefold
import sparsefold.pytorch as sp
from foreign import CROSSINGS, DEVICE
from samples import assert_near, assert_same, hourglass, scatter, sparse, step
from sparsefold import _native
from sparsefold._torch import staging
from sparsefold._torch.places import PLACES
from sparsefold.kernel import Kernel


@pytest.fixture(autouse=True)
def _first_contact():
    PLACES.clear()


def moved(x):
    features = x.features.detach().to(DEVICE).requires_grad_()
    return sp.SparseConvTensor(features, x.indices.to(DEVICE), x.spatial_shape, x.batch_size)


def crossings(work):
    CROSSINGS.clear()
    work()
    return [*CROSSINGS]


def check_training(caplog, name):
    model, x = hourglass("cpu"), scatter("cpu")
    there = copy.deepcopy(model).to(DEVICE)
    with caplog.at_level(logging.INFO, "sparsefold"):
        found = step(there, moved(x))
    assert {tensor.device for tensor in found} == {DEVICE}
    assert_near(found, step(model, x))
    assert_near([*there.buffers()][:2], [*model.buffers()][:2])
    [notice] = [record for record in caplog.records if "through the host" in record.message]
    assert notice.levelname == "WARNING"
    assert f"compute on {name};" in notice.message


def test_training_is_announced_once(caplog):
    check_training(caplog, "cpu")


@pytest.mark.parametrize("network", fronts.NETWORKS)
def test_fronts(network):
    def results(model, device):
        features = scan[0].to(device).requires_grad_()
        output = fronts.features_of(model(*model.input(features, scan[1].to(device))))
        return [output, *torch.autograd.grad(output.square().sum(), [features])]

    model, scan = network(), fronts.scan("cpu")
    assert_near(results(copy.deepcopy(model).to(DEVICE), DEVICE), results(model, "cpu"), 1e-4)


def test_pooling_dense_tensors_and_voxels():
    def results(x, points):
        pooled = sp.SparseAvgPool3d(2)(sp.SparseMaxPool3d(3, 2, 1)(x))
        outputs = [pooled.dense(), sp.SparseGlobalMaxPool()(sp.functional.sparse_add(x, x))]
        gradient = torch.autograd.grad(sum(output.sum() for output in outputs), x.features)
        voxels = sp.utils.PointToVoxel([0.25] * 3, [0, 0, 0, 1, 1, 1], 3, 50, 2, points.device)(points)
        return [tensor.cpu() for tensor in (*outputs, *gradient, *voxels)]

    x, points = scatter("cpu"), torch.rand(200, 3)
    assert_same(results(moved(x), points.to(DEVICE)), results(x, points))


def test_autocast():
    layer, x = sp.SubMConv3d(16, 16, 3), scatter("cpu")
    there = copy.deepcopy(layer).to(DEVICE)
    with torch.autocast("cpu", torch.bfloat16):
        expected = step(layer, x)
        assert there(moved(x)).features.dtype == torch.float32
    with torch.autocast("foreign", torch.bfloat16):
        assert_same([tensor.cpu() for tensor in step(there, moved(x))], expected)


def test_only_features_and_changed_weights_cross(no_grad):
    layer = sp.SubMConv3d(16, 8, 3, indice_key="kept").to(DEVICE)
    x = moved(scatter("cpu"))
    x = layer(x).replace_feature(x.features)
    features = [("down", (150, 16)), ("up", (150, 8))]
    assert crossings(lambda: layer(x)) == features
    layer.weight.data.zero_()
    assert sorted(crossings(lambda: layer(x))) == sorted([*features, ("down", (8, 3, 3, 3, 16))])
    assert_same(layer(x).features.cpu(), layer.bias.cpu().expand(150, 8))


def test_a_copy_is_freed_with_its_weight(no_grad):
    def kept():
        gc.collect()
        return sum(type(thing) is staging.Snapshot for thing in gc.get_objects())

    layer, before = sp.SubMConv3d(16, 8, 3).to(DEVICE), kept()
    layer(moved(scatter("cpu")))
    assert kept() == before + 2
    del layer
    assert kept() == before


def test_optimize_crosses_once(no_grad):
    layers = sp.SubMConv3d(16, 8, 3), nn.BatchNorm1d(8), nn.ReLU(), sp.SparseConv3d(8, 4, 2, 2)
    model = sp.SparseSequential(*layers).eval().to(DEVICE)
    fast, x = sp.optimize(model), moved(scatter("cpu"))
    rows = len(fast(x).indices)
    assert fast.report.whole
    # The two rows are the extremes of the indices, by which rows outside the grid are noticed.
    inputs, outputs = [(150, 4), (150, 16), (2, 4)], [(rows, 4), (rows, 4)]
    expected = [*(("down", shape) for shape in inputs), *(("up", shape) for shape in outputs)]
    assert sorted(crossings(lambda: fast(x))) == sorted(expected)
    model[1].running_mean.data.add_(1)
    assert_near(fast(x).features, model(x).features)
    assert fast.report.whole


def test_errors_and_warnings():
    x = moved(scatter("cpu"))
    with pytest.raises(ValueError, match="the weight is on cpu, but the indices are on foreign:0"):
        sp.SubMConv3d(16, 16, 3)(x)
    with pytest.warns(UserWarning, match="beyond the spatial shape"):
        sparse([[0, 1], [0, 4]], [1, 2], [4], DEVICE).dense()


def test_a_card_is_matched_by_its_uuid_or_its_only_name(monkeypatch):
    def matched(**properties):
        card = SimpleNamespace(**properties)
        monkeypatch.setattr(torch.foreign, "get_device_properties", lambda _: card, raising=False)
        return staging.device_for(DEVICE)

    zeros, second = uuid.UUID(int=0), uuid.UUID(int=0xAB)
    cards = [("opencl:0", "A770", zeros.hex), ("opencl:1", "A770", second.hex), ("opencl:2", "B580", None)]
    monkeypatch.setattr(staging, "opencl_devices", lambda: cards)
    assert matched(name="A770", uuid=second) == "opencl:1"
    assert matched(name="B580") == "opencl:2"
    assert matched(name="A770", uuid=zeros) == matched(name="A770") == matched(name="other") == "cpu"
    monkeypatch.setenv("SPARSEFOLD_DEVICE", "opencl:7")
    assert matched(name="B580") == "opencl:7"


def test_the_same_card_computes_through_opencl(opencl, monkeypatch, caplog):
    [(_, name, digits)] = [found for found in _native.opencl_devices() if found[0] == opencl]
    card = SimpleNamespace(uuid=uuid.UUID(digits)) if digits else SimpleNamespace(name=name)
    monkeypatch.setattr(torch.foreign, "get_device_properties", lambda _: card, raising=False)
    check_training(caplog, opencl)

    values = torch.arange(4.0).to(DEVICE)
    source = "KERNEL(THREADS) twice(GLOBAL float* values, u64 count) { FOR_EACH(i, count) values[i] *= 2; }"
    Kernel(source, "twice")(values, 4, items=4)
    assert values.tolist() == [0, 2, 4, 6]
    # Neither device has BLAS, and the error names the one that was asked.
    with sparsefold.policy(device="cpu", solvers="blas"), pytest.raises(ValueError, match="allows on cpu"):
        sp.SubMConv3d(16, 16, 3).to(DEVICE)(moved(scatter("cpu")))
