"""The rest of spconv's interface: tensors, containers, tables and checkpoints."""

import inspect
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import sparsefold.pytorch as sp
from samples import assert_same, hourglass, scatter, sparse
from sparsefold import constants

HEAD = "in_channels out_channels kernel_size"
WINDOW = "stride padding dilation groups bias indice_key algo fp32_accum"


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (sp.SparseConv1d, f"{HEAD} {WINDOW} record_voxel_count large_kernel_fast_algo name"),
        (sp.SparseConvTranspose2d, f"{HEAD} {WINDOW} record_voxel_count large_kernel_fast_algo name"),
        (sp.SubMConv3d, f"{HEAD} {WINDOW} large_kernel_fast_algo name"),
        (sp.SparseInverseConv4d, f"{HEAD} indice_key bias algo fp32_accum large_kernel_fast_algo name"),
        (sp.SparseMaxPool3d, "kernel_size stride padding dilation indice_key algo record_voxel_count name"),
        (sp.SparseAvgPool3d, "kernel_size stride padding dilation indice_key algo record_voxel_count name"),
    ],
)
def test_positional_arguments_have_spconvs_order(kind, names):
    parameters = inspect.signature(kind).parameters.values()
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD] == names.split()


def test_a_layer_keeps_its_geometry_as_lists():
    layer = sp.SparseConv3d(4, 8, np.array([3, 1, 1]), (2, 1, 1), np.int64(0), algo=sp.ConvAlgo.Native)
    assert (layer.kernel_size, layer.stride, layer.padding) == ([3, 1, 1], [2, 1, 1], [0, 0, 0])
    assert (layer.ndim, layer.subm, layer.inverse, layer.transposed, layer.conv1x1) == (3, *[False] * 4)
    assert {key: value.shape for key, value in layer.state_dict().items()} == {
        "weight": (8, 3, 1, 1, 4),
        "bias": (8,),
    }
    assert 0.9 < layer.weight.abs().max() * 12**0.5 <= 1
    assert isinstance(layer, sp.conv.SparseConvolution)
    assert not isinstance(layer, (sp.SubMConv3d, sp.SparseConvTranspose3d))


@pytest.mark.parametrize(
    "shape", [np.array([8, 8, 8]), torch.tensor([8, 8, 8]), [torch.tensor(8)] * 3, [8.0] * 3]
)
def test_spatial_shapes_become_lists_of_ints(shape):
    x = scatter("cpu")
    x = sp.SparseConvTensor(x.features, x.indices, shape, torch.tensor(2))
    assert [type(extent) for extent in (*x.spatial_shape, x.batch_size)] == [int] * 4
    assert x.spatial_size == 512


def test_copies_share_what_spconvs_share():
    x = scatter("cpu")
    names = [
        "grid",
        "voxel_num",
        "benchmark",
        "benchmark_record",
        "thrust_allocator",
        "_timer",
        "force_algo",
        "int8_scale",
    ]
    for name in names:
        setattr(x, name, [getattr(x, name)])
    y = x.replace_feature(torch.zeros(999, 2, 2))
    assert all(getattr(y, name) is getattr(x, name) for name in [*names, "indices", "indice_dict"])
    y.spatial_shape[0] = 1
    assert (x.spatial_shape, x.features.shape) == ([8, 8, 8], (150, 16))
    assert "replace_feature" in x.__dir__()
    x.note = "a program's own"
    assert dir(x) == sorted(object.__dir__(x))


def test_arithmetic_and_selection():
    x = sp.SparseMaxPool1d(1, indice_key="key")(sparse([(0, 1), (0, 3)], [1, 2], [4], "cpu"))
    y = x
    y += x
    assert (y + x.minus() + torch.tensor(10)).features.tolist() == [[11], [12]]
    picked = x.select_by_index(torch.tensor([False, True]))
    assert (picked.dense().tolist(), picked.indice_dict, list(x.indice_dict)) == (
        [[[0, 0, 0, 2]]],
        {},
        ["key"],
    )


def test_a_sequence_is_built_in_every_way():
    relu = nn.ReLU()
    model = sp.SparseSequential(OrderedDict(a=sp.Identity(), b=sp.RemoveGrid()), c=sp.ToDense())
    model.add(relu)
    assert (list(model._modules), len(model), model[-1]) == (["a", "b", "c", "3"], 4, relu)
    assert [sp.modules.is_spconv_module(module) for module in model] == [False, True, True, False]
    sp.assign_name_for_sparse_modules(model)
    assert model.c._sparse_unique_name == "c"
    x = scatter("cpu")
    assert_same(model(x), x.dense().relu())


def test_dense_modules_are_called_on_zero_rows():
    assert sp.SparseSequential(nn.Linear(16, 3))(scatter("cpu", 0)).features.shape == (0, 3)


def test_dense_layers_take_both_kinds_of_tensor():
    x = scatter("cpu")
    for ours, plain in [(sp.SparseBatchNorm(16), nn.BatchNorm1d(16)), (sp.SparseReLU(), nn.ReLU())]:
        assert_same([ours(x).features, ours(x.features)], [plain(x.features)] * 2)


def test_tables():
    x = sparse([(0, 1), (0, 3)], [-1, 2], [4], "cpu")
    branches = sp.ConcatTable().add(sp.SparseIdentity()).add(sp.SparseReLU())
    assert sp.SparseSequential(branches, sp.JoinTable())(x).features.tolist() == [[-1, 0], [2, 2]]
    assert sp.SparseSequential(branches, sp.AddTable())(x).features.tolist() == [[-1], [4]]


def test_sparse_add_sums_over_the_union(device):
    a = sparse([(0, 3), (0, 1), (0, 1), (0, 9)], [1, 2, 4, 8], [4], device)
    b = sparse([(0, 0), (0, 3)], [16, 32], [4], device)
    total = sp.tables.AddTableMisaligned()([a, b])
    assert (total.indices[:, 1].tolist(), total.features[:, 0].tolist()) == ([0, 1, 3], [16, 6, 33])
    total.features.backward(torch.tensor([[1.0], [2], [3]], device=device))
    assert [x.features.grad[:, 0].tolist() for x in (a, b)] == [[3, 2, 2, 0], [1, 3]]


def test_sparse_add_keeps_the_keys_of_an_operand_that_covers_the_rest(device):
    whole = sp.SubMConv3d(16, 16, 3, indice_key="fine").to(device)(scatter(device))
    part = whole.select_by_index(torch.arange(20, device=device))
    total = sp.functional.sparse_add_hash_based(part, whole)
    assert total.indices is whole.indices
    assert list(total.indice_dict) == ["fine"]
    assert_same(total.dense(), whole.dense() + part.dense())


def test_remove_duplicate_keeps_the_lowest_rows(device):
    y = sp.spatial.RemoveDuplicate()(sparse([(0, 3), (0, 1), (0, 3)], [1, 2, 4], [4], device))
    assert (y.indices[:, 1].tolist(), y.features[:, 0].tolist()) == ([3, 1], [1, 2])


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_hash_table(device, dtype):
    def vector(*values):
        return torch.tensor(values, dtype=dtype, device=device)

    def lists(tensors):
        return [tensor.tolist() for tensor in tensors]

    table, top = sp.hash.HashTable(torch.device(device), dtype, dtype, 2), torch.iinfo(dtype).max
    assert lists(table.query(vector(1))) == [[0], [True]]
    table.insert(vector(top, -5, 7, 7), vector(1, 2, 3, 4))
    assert lists(table.query(vector(7, 8, top), vector(9, 9, 9))) == [[4, 9, 1], [False, True, False]]
    assert table.insert_exist_keys(vector(8, -5), vector(5, 6)).tolist() == [1, 0]
    assert lists(table.items()) == [[-5, 7, top], [6, 4, 1], [3]]
    assert table.assign_arange_().item() == 3
    assert lists(table.items(2)) == [[-5, 7], [0, 1], [2]]
    with pytest.raises(TypeError, match="float32"):
        table.insert(torch.zeros(1, device=device))


def test_the_voxel_count_is_recorded_and_optional_in_checkpoints():
    layer = sp.SparseConv3d(16, 16, 1, 2, record_voxel_count=True)
    rows = [len(layer(scatter("cpu", rows)).indices) for rows in (50, 400, 100)]
    assert layer.state_dict()["max_num_voxels_during_training"].tolist() == [max(rows)]
    layer.load_state_dict(sp.SparseConv3d(16, 16, 1, 2).state_dict())
    assert layer.get_max_num_voxels().tolist() == [0]


@pytest.mark.parametrize(("layout", "axes"), [("RSKC", (1, 2, 3, 0, 4)), ("RSCK", (1, 2, 3, 4, 0))])
def test_old_weight_layouts(monkeypatch, layout, axes):
    model = hourglass("cpu")
    state = model.state_dict()
    old = {key: value.permute(axes) if value.ndim == 5 else value for key, value in state.items()}
    old["8.weight"] = state["8.weight"].reshape(1, 1, 1, 16, 16)
    assert_same(sp.convert_checkpoint(model, old, layout), state)
    assert_same(sp.convert_checkpoint(model, state, "KRSC", layout), old)

    monkeypatch.setattr(constants, "SAVED_WEIGHT_LAYOUT", layout)
    loaded = hourglass("cpu")
    loaded.load_state_dict(old)
    assert_same(loaded.state_dict(), state)
    with pytest.raises(ValueError, match=f"0.weight has shape .* {layout}"):
        loaded.load_state_dict(state)
