"""Exported models in the real ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor

import onnx
import onnxruntime
import pytest
import torch
from torch import nn

import sparsefold.onnx
import sparsefold.pytorch as spconv
from sparsefold.pytorch.utils import PointToVoxel

SHAPE = [6, 10, 12]


def sparse(rows, dtype=torch.float32):
    cells = torch.randperm(2 * 6 * 10 * 12, generator=torch.Generator().manual_seed(rows))[:rows]
    indices = torch.stack(torch.unravel_index(cells, (2, *SHAPE)), 1).int()
    return spconv.SparseConvTensor(torch.randn(rows, 3).to(dtype), indices, SHAPE, 2)


def session(model, **place):
    options = sparsefold.onnx.register(onnxruntime.SessionOptions(), **{"device": "cpu", **place})
    return onnxruntime.InferenceSession(model, options)


def run(runner, x):
    results = runner.run(None, {"features": x.features.numpy(), "indices": x.indices.numpy()})
    return {output.name: torch.from_numpy(result) for output, result in zip(runner.get_outputs(), results)}


class Divided(nn.Module):
    """Two runs of sparse layers around a step that only PyTorch has, and results of every kind."""

    def __init__(self):
        super().__init__()
        self.first = spconv.SparseSequential(
            spconv.SubMConv3d(3, 8, 3), spconv.SparseConv3d(8, 8, 2, 2), nn.ReLU()
        )
        self.second, self.pool = spconv.SubMConv3d(8, 4, 3), spconv.SparseGlobalAvgPool()
        self.neck = nn.Conv3d(4, 2, 3)

    def forward(self, x):
        x = self.first(x)
        x = self.second(x.replace_feature(x.features.cumsum(1).sin()))
        return {"rows": x, "image": self.neck(x.dense()), "pooled": self.pool(x)}


@pytest.fixture(scope="module")
def divided(tmp_path_factory):
    model, path = Divided().eval(), tmp_path_factory.mktemp("onnx") / "divided.onnx"
    spconv.export_onnx(model, sparse(100), path)
    return model, path


def test_the_file_is_valid_and_has_a_node_for_each_run_of_sparse_layers(divided):
    file = onnx.load(divided[1])
    onnx.checker.check_model(file)
    own = [node.op_type for node in file.graph.node if node.domain == "org.sparsefold"]
    assert own == ["SparseNetwork"] * 2
    assert {"CumSum", "Conv"} <= {node.op_type for node in file.graph.node}
    assert ("org.sparsefold", 1) in {(opset.domain, opset.version) for opset in file.opset_import}


@torch.no_grad()
def test_scans_of_any_size_give_pytorchs_results_on_several_threads(divided):
    model, runner = divided[0], session(divided[1])
    scans = [*map(sparse, (100, 0, 1, 2, 900))]
    with ThreadPoolExecutor(3) as threads:
        results = [*threads.map(lambda x: run(runner, x), scans)]
    for x, found in zip(scans, results):
        expected = model(x)
        rows = expected.pop("rows")
        torch.testing.assert_close(found, {"rows": rows.features, "rows.indices": rows.indices, **expected})


@torch.no_grad()
def test_points_go_through_the_voxelizer_into_a_half_precision_model(tmp_path):
    voxelizer = PointToVoxel([1, 1, 1], [0, 0, 0, 12, 10, 6], 3, 50, 4)
    model = spconv.SparseSequential(spconv.SubMConv3d(3, 4, 3), nn.ReLU()).half().eval()
    spconv.export_onnx(model, sparse(30, torch.float16), tmp_path / "a.onnx", voxelizer=voxelizer)
    points = torch.rand(200, 3) * 9
    features, indices, point_voxels = session(tmp_path / "a.onnx").run(None, {"points": points.numpy()})
    kept, cells, counts, ids = voxelizer.generate_voxel_with_id(points)
    x = spconv.SparseConvTensor(
        (kept.sum(1) / counts[:, None]).half(), nn.functional.pad(cells, (1, 0)), SHAPE, 2
    )
    assert (indices.tolist(), point_voxels.tolist()) == (x.indices.tolist(), ids.tolist())
    torch.testing.assert_close(torch.from_numpy(features), model(x).features, atol=1e-2, rtol=1e-2)


def test_a_damaged_node_or_a_bad_input_is_the_runtimes_error(divided):
    def changed(name, change):
        file = onnx.load(divided[1])
        node = next(node for node in file.graph.node if node.op_type == "SparseNetwork")
        change(next(attribute for attribute in node.attribute if attribute.name == name))
        return file.SerializeToString()

    def flip(attribute):
        attribute.t.raw_data = attribute.t.raw_data[:-1] + bytes([attribute.t.raw_data[-1] ^ 1])

    with pytest.raises(Exception, match="the model is damaged"):
        session(changed("model", flip))
    with pytest.raises(Exception, match="needs the batch size and 3 extents"):
        session(changed("grid", lambda attribute: attribute.ints.pop()))
    with pytest.raises(Exception, match="abacus"):
        session(divided[1], device="abacus")
    with pytest.raises(Exception, match=r"sparsefold\.threads"):
        session(divided[1], threads=0)
    with pytest.raises(Exception, match="the features have shape"):
        session(divided[1]).run(
            None, {"features": sparse(5).features.numpy(), "indices": sparse(6).indices.numpy()}
        )


class SplitInverse(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = spconv.SparseConv3d(3, 3, 2, 2, indice_key="k")
        self.up = spconv.SparseInverseConv3d(3, 3, 2, indice_key="k")

    def forward(self, x):
        x = self.down(x)
        return self.up(x.replace_feature(x.features.cumsum(1)))


def test_what_cannot_be_exported_is_refused_by_name(tmp_path):
    plain, path = spconv.SubMConv3d(3, 4, 3).eval(), tmp_path / "a.onnx"
    with pytest.raises(ValueError, match="cannot be native"):
        spconv.export_onnx(SplitInverse().eval(), sparse(100), path)
    with pytest.raises(ValueError, match="no rows, or only one"):
        spconv.export_onnx(plain, sparse(1), path)
    with pytest.raises(ValueError, match="features of 4 channels"):
        spconv.export_onnx(
            plain, sparse(9), path, voxelizer=PointToVoxel([1] * 3, [0, 0, 0, 12, 10, 6], 4, 9, 1)
        )
    assert not [*tmp_path.iterdir()]
