"""Conventions and checkpoints against spconv's own CPU wheel, which is right only on one thread."""

import importlib.metadata
import importlib.util

import pytest
import torch

import sparsefold.pytorch as sp
from samples import TESTS, assert_near, assert_same, output_of, scatter

if not any(importlib.metadata.distributions(name="spconv")):
    pytest.skip("needs spconv's CPU wheel", allow_module_level=True)
spconv = pytest.importorskip("spconv.pytorch")

MODELS = {
    "submanifold": lambda m: [m.SubMConv3d(16, 16, (3, 5, 1), 2, 1, (2, 1, 1))],
    "strided": lambda m: [m.SparseConv3d(16, 32, (3, 2, 1), (2, 1, 3), (1, 0, 0), (1, 2, 1))],
    "transposed": lambda m: [m.SparseConvTranspose3d(16, 16, (3, 2, 2), 2, (1, 0, 0), (2, 1, 1))],
    "inverse": lambda m: [
        m.SparseConv3d(16, 32, 3, 2, indice_key="a"),
        m.SparseInverseConv3d(32, 16, 3, "a"),
    ],
    "unpooling": lambda m: [m.SparseMaxPool3d(2, indice_key="a"), m.SparseInverseConv3d(16, 16, 2, "a")],
    "one tap": lambda m: [m.SubMConv3d(16, 32, 1, padding=1), m.SparseConv3d(32, 16, 1)],
    "one tap, strided": lambda m: [m.SparseConv3d(16, 32, 1, 2)],
    "one tap, inverse": lambda m: [
        m.SparseConv3d(16, 32, 1, 2, indice_key="a"),
        m.SparseInverseConv3d(32, 16, 1, "a"),
    ],
    "max pool": lambda m: [m.SparseMaxPool3d(3, 2, 1)],
}


@pytest.fixture(autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.no_grad():
        yield
    torch.set_num_threads(threads)


def assert_agree(ours, theirs, x, tolerance=None):
    got = ours(x)
    expected = theirs(spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size))
    assert got.spatial_shape == expected.spatial_shape
    rows = [sorted(range(len(y.indices)), key=y.indices.tolist().__getitem__) for y in (got, expected)]
    assert_same(got.indices[rows[0]], expected.indices[rows[1]])
    assert_near(got.features[rows[0]], expected.features[rows[1]], tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_one_seed_gives_the_same_weights_and_outputs(name):
    models = []
    for module in (sp, spconv):
        torch.manual_seed(0)
        models.append(module.SparseSequential(*MODELS[name](module)))
    torch.testing.assert_close(*(model.state_dict() for model in models))
    assert_agree(*models, scatter("cpu"))


@pytest.mark.parametrize("name", ["second", "centerpoint", "unet"])
def test_published_networks_from_one_checkpoint(name):
    path = TESTS.parents[1] / "benches" / "yardstick" / "networks.py"
    specification = importlib.util.spec_from_file_location("networks", path)
    networks = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(networks)
    ours, theirs = (getattr(networks, name)(module, 4) for module in (sp, spconv))
    theirs.load_state_dict(ours.state_dict())
    ours.load_state_dict(theirs.state_dict())
    assert_agree(ours, theirs, scatter("cpu", 2000, 4, (48, 32, 32), 1), 1e-3)


def test_the_voxeliser():
    from spconv.pytorch.utils import PointToVoxel

    settings, points = ([0.1, 0.2, 0.5], [0, -1, 0, 1, 1, 2], 4, 150, 2), torch.rand(900, 4) * 2 - 0.5
    ours, theirs = sp.utils.PointToVoxel(*settings), PointToVoxel(*settings)
    assert_same(ours.generate_voxel_with_id(points), theirs.generate_voxel_with_id(points))
    for name in ("vsize", "grid_size", "grid_stride", "coors_range"):
        assert getattr(ours, name) == pytest.approx(getattr(theirs, name))


def test_every_public_class_is_there():
    classes = {name for name, value in vars(spconv).items() if isinstance(value, type)}
    assert classes - set(sp.__all__) == {"Path"}


def test_a_whole_model_that_spconv_pickled_loads_through_the_shim(tmp_path):
    activation = spconv.conv.tv.gemm.Activation
    layers = spconv.SubMConv3d(16, 8, 3, bias=False), spconv.SparseMaxPool3d(2), spconv.SubMConv3d(8, 8, 1)
    model, x = spconv.SparseSequential(*layers), scatter("cpu")
    y = model(spconv.SparseConvTensor(x.features, x.indices, x.spatial_shape, x.batch_size))
    # The pool's own clamp at zero hides this from the result.
    layers[0].act_type = activation.ReLU
    torch.save([model, x, y.dense()], tmp_path / "model")
    program = """if True:
        import sys, torch, spconv.pytorch as sp
        model, x, expected = torch.load(sys.argv[1], weights_only=False)
        model.load_state_dict(model.state_dict())
        torch.testing.assert_close(model(x).dense(), expected)
        print(type(model[0]).__module__, model[0].act_type)
    """
    assert (
        output_of("-c", program, tmp_path / "model", shim=True) == "sparsefold.pytorch.conv Activation.ReLU\n"
    )
