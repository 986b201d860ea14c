"""`export` writes a file that gives the model's results."""

import json
import struct

import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from backbones import BACKBONES, Written, assert_alike, run_file, scan, scans, trained

pytestmark = pytest.mark.usefixtures("no_grad")


def graph(path):
    content = path.read_bytes()
    header = json.loads(content[8 : 8 + struct.unpack_from("<Q", content)[0]])
    return json.loads(header["__metadata__"]["sparsefold.graph"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones_round_trip(name, device, path):
    model = trained(BACKBONES[name]().to(device))
    sp.export(model, scan(device), path)
    for x in scans(device):
        y = model(x)
        assert_alike(run_file(path, x), {"output": (y.features, y.indices, y.spatial_shape)})


def test_a_file_keeps_the_type_of_its_model(path):
    model, x = trained(BACKBONES["second"]()), scan(dtype=torch.float16)
    sp.export(model, scan(), path)
    size = path.stat().st_size
    sp.export(model.half(), x, path)
    assert path.stat().st_size < 0.51 * size
    assert_alike(run_file(path, x)["output"][0], model(x).features, 1e-2)


def test_outputs_are_named_by_their_paths(path):
    def forward(m, batch):
        fine = m.a(sp.SparseConvTensor(batch["features"], batch["coords"].int(), [32, 16, 16], batch["size"]))
        batch.update(stride=2, scales=[fine, m.down(fine).dense()], centres=fine.indices + 0.5)
        return batch

    model, x = Written(forward), scan()
    batch = {"features": x.features, "coords": x.indices.float(), "size": 2}
    with pytest.raises(ValueError, match="'centres' needs PyTorch for int, add"):
        sp.export(model, batch, path)
    assert not path.exists()
    sp.export(model, batch, path, outputs=["scales.1", "scales.0"])
    assert "stride" not in batch
    fine, dense = model(batch)["scales"]
    found = {name: output[0] for name, output in run_file(path, x).items()}
    assert_alike(found, {"scales.1": dense, "scales.0": fine.features})


def test_the_file_says_how_points_become_its_input(path):
    model = sp.SparseSequential(nn.Linear(4, 4), sp.SubMConv3d(4, 2, 3)).eval()
    voxelizer = sp.utils.PointToVoxel([0.5, 0.5, 0.25], [0, -4, -2, 8, 4, 5.75], 4, 900, 3)
    features = ["mean:3", "offset:2", "offset:0", "count"]
    sp.export(model, scan(), path, classes=["road", "wall"], voxelizer=voxelizer, features=features)
    assert graph(path)["classes"] == ["road", "wall"]
    assert graph(path)["voxelization"] == {
        **{"size": [0.5, 0.5, 0.25], "low": [0, -4, -2], "high": [8, 4, 5.75], "margin": [1, 0, 0]},
        **{
            "max_voxels": 900,
            "max_points": 3,
            "features": [{"mean": 3}, {"offset": 2}, {"offset": 0}, "count"],
        },
    }
    for options, message in (
        ({"classes": ["road"]}, "1 class names"),
        ({"voxelizer": voxelizer, "features": ["count"]}, "1 features"),
        ({"voxelizer": voxelizer, "features": ["median:0"]}, "no feature 'median:0'"),
        ({"outputs": ["scores"]}, "no output named 'scores'"),
    ):
        with pytest.raises(ValueError, match=message):
            sp.export(model, scan(), path, **options)
    with pytest.raises(OSError, match="could not write"):
        sp.export(model, scan(), path / "nested")


REFUSED = {
    "for tanh before": lambda m, x: m.a(x.replace_feature(x.features.tanh())),
    "needs PyTorch for softmax": lambda m, x: m.a(x).features.softmax(1),
    "b reads the result of tanh": lambda m, x: m.b(x.replace_feature(m.a(x).features.tanh())),
    "branches": lambda m, x: m.a(x) if x.features.sum() < 1e9 else x,
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_model_that_needs_pytorch_is_refused(reason, path):
    with pytest.raises(ValueError, match=reason):
        sp.export(Written(REFUSED[reason]), scan(), path)
