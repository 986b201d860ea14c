"""`export` writes a file that gives the model's results."""

import collections
import json
import struct

import numpy as np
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
        batch.update(stride=2, scales=[fine, m.down(fine).dense()], centres=fine.features.atan())
        return batch

    model, x = Written(forward), scan()
    batch = {"features": x.features, "coords": x.indices.float(), "size": 2}
    with pytest.raises(ValueError, match=r"'centres' needs PyTorch for atan at .*test_export.py:"):
        sp.export(model, batch, path)
    assert not path.exists()
    sp.export(model, batch, path, outputs=["scales.1", "scales.0"])
    assert "stride" not in batch
    fine, dense = model(batch)["scales"]
    found = {name: output[0] for name, output in run_file(path, x).items()}
    assert_alike(found, {"scales.1": dense, "scales.0": fine.features})


def test_an_example_of_one_row_will_do(path):
    model, x = Written(lambda m, x: m.down(m.a(x))), scan()
    sp.export(model, scan(rows=1, batch=1), path)
    assert_alike(run_file(path, x)["output"][0], model(x).features)


def test_a_tensor_that_is_asked_for_twice_is_written_twice(path):
    model, x = Written(lambda m, x: [m.a(x), m.down(m.a(x)).dense()] * 2), scan()
    sp.export(model, x, path)
    assert [*run_file(path, x)] == ["0", "1"]
    sp.export(model, x, path, outputs=["0", "1", "2", "3"])
    found = [*run_file(path, x).values()]
    assert_alike(found[:2], found[2:])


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


def test_numpy_arguments_and_a_grid_from_the_input(path):
    def forward(m, features, cells, offsets, margin):
        samples = torch.arange(len(offsets)).repeat_interleave(offsets.diff(prepend=offsets.new_zeros(1)))
        shape = (cells.amax(0) + int(np.sum(margin[::-1]))).tolist()
        indices = torch.cat([samples[:, None].int(), cells.int()], 1).contiguous()
        return m.down(m.a(sp.SparseConvTensor(features, indices, shape, samples[-1].tolist() + 1)))

    model, x = Written(forward), scan(batch=1)
    sp.export(model, (x.features, x.indices[:, 1:].long(), torch.tensor([300]), np.array([1, 2])), path)
    other = scan(rows=500, batch=3)
    assert_alike(run_file(path, other)["output"][0], model.down(model.a(other)).features)


def test_norms_are_folded_before_the_weights_are_narrowed(path):
    model, x = Written(lambda m, x: m.b(m.a(x))), scan()
    model.a[0].weight.mul_(3000)
    model.a[1].running_var.fill_(1e6)
    sp.export(model, x, path, dtype=torch.float16)
    found, fast = run_file(path, x)["output"][0], sp.optimize(model, dtype=torch.float16)
    assert found.dtype == torch.float16
    assert_alike(found.float(), model(x).features, 3e-3)
    assert_alike(fast(x).features, found.float(), 1e-7)
    with pytest.warns(UserWarning, match=r"not finite, such as a\.1\.running_var"):
        sp.optimize(model.half())
    with pytest.raises(ValueError, match=r"dtype is torch\.int8"):
        sp.export(model, x, path, dtype=torch.int8)


def flipping_the_indices(m, x):
    y = m.a(x)
    return sp.SparseConvTensor(y.features, y.indices.flip(0), y.spatial_shape, y.batch_size)


def halving_the_indices(m, x):
    y = m.down(m.a(x))
    y.indices[:, 1:] //= 2
    return y


def remembering(m, x):
    m.frames.append(m.a(x).features)
    return sum(m.frames)


def smoothing(m, x):
    features = m.a(x).features
    m.latest = features if getattr(m, "latest", None) is None else m.latest + features
    return m.latest


def doubling_after_the_first_call(m, x):
    factor, m.seen = 1 + hasattr(m, "seen"), True
    return m.a(x).features * factor


def test_results_that_are_left_in_attributes_are_no_state(path):
    def forward(m, x):
        m.latest = m.notes["fine"] = m.a(x)
        return m.b(m.latest)

    model, x = Written(forward), scan()
    model.notes = {}
    sp.export(model, x, path)
    assert (model.notes, hasattr(model, "latest")) == ({}, False)
    assert_alike(run_file(path, x)["output"][0], model(x).features)


def with_indices(x, indices):
    return sp.SparseConvTensor(x.features, indices, x.spatial_shape, x.batch_size)


HERE = r" at .*test_export\.py:\d+"
REFUSED = {
    f"for atan{HERE} before": lambda m, x: m.a(x.replace_feature(x.features.atan())),
    f"for to{HERE} before": lambda m, x: m.a(x.replace_feature(x.features.int().float())),
    f"for flip{HERE} before": lambda m, x: m.a(with_indices(x, x.indices.flip(0))),
    f"needs PyTorch for cumsum{HERE}": lambda m, x: m.a(x).features.cumsum(1),
    f"needs PyTorch for atan{HERE}": lambda m, x: m.b(x.replace_feature(m.a(x).features.atan())),
    f"needs PyTorch for flip{HERE}": flipping_the_indices,
    f"needs PyTorch for .*{HERE}": halving_the_indices,
    f"a tensor's values.*{HERE}": lambda m, x: m.a(x) if x.features.sum() < 1e9 else x,
    f"branches on a row count.*{HERE}": lambda m, x: m.a(x) if x.features.shape[0] > 100 else x,
    f"on another grid.*{HERE}": lambda m, x: m.a(sp.SparseConvTensor(x.features, x.indices, [99] * 3, 2)),
    "uses one as a number": lambda m, x: m.a(x).features / len(x.features),
    "keeps state from call to call, in latest": smoothing,
    "keeps state from call to call, in seen": doubling_after_the_first_call,
    "keeps state from call to call, in frames": remembering,
    f"keeps state from call to call, with add_{HERE}": lambda m, x: (m.gain.add_(1), m.a(x))[1],
}


@pytest.mark.parametrize("reason", REFUSED)
def test_a_model_that_needs_pytorch_is_refused(reason, path):
    model = Written(REFUSED[reason])
    model.frames = collections.deque()
    with pytest.raises(ValueError, match=reason):
        sp.export(model, scan(), path)
    assert not model.frames
    assert not path.exists()
