"""The less usual parts of spconv's interface, each of which some published program relies on."""

import copy
import pickle
import warnings

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparsefold.pytorch as sp
from samples import assert_near, assert_same, filled, scatter, sparse, step
from sparsefold._torch import strays


@pytest.mark.parametrize("relu", [True, False])
def test_a_fused_norm_survives_conversion(relu):
    norm, features = sp.FusedBatchNorm(1, relu=relu, eps=1e-12).eval(), torch.tensor([[-3.0], [4]])
    keys = [*norm.state_dict()]
    for _ in range(2):
        norm = pickle.loads(pickle.dumps(nn.SyncBatchNorm.convert_sync_batchnorm(norm)))
        assert isinstance(norm, nn.SyncBatchNorm)
        assert [*norm.state_dict()] == keys
        assert norm(features, residual=torch.ones(2, 1)).tolist() == [[0 if relu else -2], [5]]


def test_a_fused_norm_that_the_first_release_pickled():
    state = {**vars(nn.BatchNorm1d(2)), "relu": False}
    norm = object.__new__(sp.FusedBatchNorm)
    norm.__setstate__(state)
    assert nn.SyncBatchNorm.convert_sync_batchnorm(norm).relu is False


@pytest.fixture
def _nothing_said(monkeypatch):
    monkeypatch.setattr(strays, "_warned", set())
    monkeypatch.setattr(strays, "_watches", {})


STRAYS = {"dense": lambda x: x.dense(), "strided": lambda x: sp.SparseMaxPool2d(2)(x)}


@pytest.mark.usefixtures("_nothing_said")
@pytest.mark.parametrize("row", [[0, 1, 4], [0, -2, 0], [1, 0, 0]])
@pytest.mark.parametrize("name", STRAYS)
def test_a_row_outside_the_grid_gets_one_warning(name, row, device):
    def run(*rows):
        STRAYS[name](sparse([[0, 3, 3], *rows], [1] * (1 + len(rows)), [4, 4], device))
        torch.zeros(1, device=device).item()

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        run()
        run()
        assert not caught
        for _ in range(3):
            run(row)
    assert [name in str(each.message) for each in caught] == [True]


@pytest.mark.usefixtures("_nothing_said", "no_grad")
def test_an_optimised_model_warns_of_them_too(device):
    model = sp.SparseSequential(sp.SubMConv2d(1, 1, 3), sp.SparseMaxPool2d(2)).to(device).eval()
    fast, x = sp.optimize(model), sparse([[0, 3, 3], [0, -2, 0]], [1, 1], [4, 4], device)
    with pytest.warns(UserWarning, match="strided"):
        assert [len(fast(x).indices) for _ in range(2)] == [1, 1]
    assert fast.report.whole


class Rounding(sp.SubMConv3d):
    def forward(self, x):
        return self._conv_forward(
            self.training, x, self.weight + (self.weight.round(decimals=2) - self.weight).detach(), self.bias
        )


class Doubling(sp.SubMConv3d):
    def _conv_forward(self, training, input, weight, *rest, **keywords):
        return super()._conv_forward(training, input, 2 * weight, *rest, **keywords)


class Negating(sp.SubMConv3d):
    def __call__(self, x):
        return super().__call__(x).minus()


@pytest.mark.parametrize("kernel", [1, 3])
@pytest.mark.parametrize(
    ("kind", "change"),
    [(Rounding, lambda w: w.round(decimals=2)), (Doubling, lambda w: 2 * w), (Negating, torch.neg)],
)
def test_a_subclass_may_change_the_weight(kind, change, kernel, device):
    layer, plain, x = (
        kind(16, 8, kernel, bias=False),
        sp.SubMConv3d(16, 8, kernel, bias=False),
        scatter(device),
    )
    plain.weight.data = change(layer.weight.detach())
    for training in (True, False):
        ours, theirs = (
            sp.SparseSequential(each, nn.BatchNorm1d(8)).to(device).train(training) for each in (layer, plain)
        )
        with torch.set_grad_enabled(training):
            assert_near(ours(x).features, theirs(x).features)
    assert step(layer, x)[2].any()


def test_pairs_have_spconvs_layouts(device):
    x = sparse([[0, 0], [0, 1], [0, 3], [0, 4]], [1] * 4, [8], device)
    y = sp.SparseSequential(
        sp.SubMConv1d(1, 1, 3, indice_key="a"), sp.SparseConv1d(1, 1, 2, 2, indice_key="b")
    )
    a, b = y.to(device)(x).indice_dict.values()
    assert isinstance(a, sp.core.ImplicitGemmIndiceData)
    assert a.indice_pairs.tolist() == [
        [[0, 2, -1, -1], [0, 1, 2, 3], [1, 3, -1, -1]],
        [[1, 3, -1, -1], [0, 1, 2, 3], [0, 2, -1, -1]],
    ]
    assert (a.indice_pair_num.tolist(), b.indice_pair_num.tolist()) == ([2, 0, 0], [2, 2])
    assert b.pair_fwd.tolist() == [[0, -1, 3], [1, 2, -1]]
    assert b.pair_bwd.tolist() == [[0, -1, -1, 2], [-1, 0, 1, -1]]
    assert (b.pair_mask_fwd_splits[0].tolist(), b.mask_argsort_fwd_splits[0].tolist()) == (
        [[1], [2], [3]],
        [2, 1, 0],
    )

    arguments = x.indices, 1, [8], sp.ConvAlgo.Native, [2], [2], [0], [1], [0]
    assert_same(sp.ops.get_indice_pairs(*arguments), (b.out_indices, b.indice_pairs, b.indice_pair_num))
    assert_same(sp.ops.get_indice_pairs_implicit_gemm(*arguments, num_out_act_bound=2)[2], b.pair_fwd[:, :2])
    assert_same(copy.copy(b).indice_pairs, b.indice_pairs)


def test_submanifold_pooling(device):
    x = sparse([[0, 4], [0, 0], [0, 1]], [3, 5, 1], [8], device)
    assert sp.pool.SparseMaxPool(1, 3, subm=True)(x).features.tolist() == [[3], [5], [5]]
    y = sp.pool.SparseAvgPool(1, 3, subm=True, indice_key="k")(x)
    assert (y.features.tolist(), y.spatial_shape, y.indices) == ([[3], [3], [3]], [8], x.indices)
    assert torch.autograd.grad(y.features[1].sum(), x.features)[0].tolist() == [[0], [0.5], [0.5]]


def dense_at(dense, sites):
    return dense.movedim(1, -1)[sites.indices.long().unbind(1)]


def test_convolution_onto_given_sites(device):
    x, weight = scatter(device), lambda layer: layer.weight.movedim(-1, 1)
    cases = [
        (sp.SubMConv3d(16, 4, 3, dilation=2), 8, lambda c: F.conv3d(x.dense(), weight(c), c.bias, 1, 2, 2)),
        (sp.SparseConv3d(16, 4, 3, 2, 1), 4, lambda c: F.conv3d(x.dense(), weight(c), c.bias, 2, 1)),
        (
            sp.SparseConvTranspose3d(16, 4, 2, 2),
            16,
            lambda c: F.conv_transpose3d(x.dense(), weight(c).transpose(0, 1), c.bias, 2),
        ),
        (
            sp.SubMConv3d(16, 4, 1),
            8,
            lambda c: (x.dense(False) @ c.weight.view(16, 4) + c.bias).movedim(-1, 1),
        ),
    ]
    with torch.backends.cudnn.flags(allow_tf32=False):
        for layer, extent, dense in cases:
            target, layer = scatter(device, 60, shape=[extent] * 3), layer.to(device)
            y = layer(x, onto=target)
            assert (y.indices is target.indices, y.spatial_shape) == (True, target.spatial_shape)
            expected = step(
                layer, x, lambda _, d=dense, c=layer, t=target: t.replace_feature(dense_at(d(c), t))
            )
            assert_near(step(layer, x, lambda _, y=y: y), expected)


def test_pooling_onto_given_sites_and_the_way_back(device):
    x, target = (
        sparse([[0, 0], [0, 1], [0, 5]], [2, 4, 7], [8], device),
        sparse([[0, 3], [0, 0]], [0, 0], [4], device),
    )
    y = sp.SparseAvgPool1d(2, indice_key="k")(x, onto=target)
    assert y.features.tolist() == [[0], [3]]
    assert filled(sp.SparseInverseConv1d(1, 1, 2, "k"), device)(y).features.tolist() == [[3], [3], [0]]
    with pytest.raises(TypeError, match="onto is a Tensor"):
        sp.SparseMaxPool1d(2)(x, onto=target.indices)
    with pytest.raises(ValueError, match="use a transposed layer"):
        sp.SparseInverseConv1d(1, 1, 2, "k")(y, onto=x)


def test_sizes_as_programs_give_them():
    layer = sp.SparseConv3d(1, 1, [3.0, np.float32(1), 3], padding=[3 / 2, 0, 0], dilation=(1, 0, 1))
    assert (layer.kernel_size, layer.padding, layer.dilation) == ([3, 1, 3], [1, 0, 0], [1, 1, 1])
    with pytest.raises(ValueError, match="dilation is 0"):
        sp.SubMConv3d(1, 1, 3, dilation=0)
    assert sp.ops.get_conv_output_size([9, 9], [-1, 3], [1, 2], [0, 0], [1, 1]) == [1, 4]
    with pytest.raises(ValueError, match="positive"):
        sp.ops.get_deconv_output_size([9], [-1], [1], [0], [1], [0])


def test_scatter_nd(device):
    x = scatter(device)
    assert_same(sp.core.scatter_nd(x.indices, x.features, [2, 8, 8, 8, 16]), x.dense(False))


def test_names_that_submodules_take_from_each_other():
    assert sp.conv.spconv is sp.pool.spconv is sp.modules.spconv is sp
    assert sp.conv.SparseModule is sp.SparseModule
    assert sp.pool.Fsp is sp.functional
    assert sp.SubMConv1d(1, 1, 3).act_type is sp.conv.tv.gemm.Activation.None_


FLOAT64 = {
    "submanifold": lambda: sp.SubMConv3d(2, 4, 3, groups=2),
    "there and back": lambda: sp.SparseSequential(
        sp.SparseConv3d(2, 3, 3, 2, indice_key="down"),
        nn.BatchNorm1d(3).eval(),
        sp.SparseInverseConv3d(3, 2, 3, indice_key="down"),
    ),
    "transposed": lambda: sp.SparseConvTranspose3d(2, 2, 2, 2),
    "max pool": lambda: sp.SparseMaxPool3d(2),
    "average pool": lambda: sp.SparseAvgPool3d(3, 2),
}


@pytest.mark.parametrize("name", FLOAT64)
def test_float64_agrees_with_float32_and_passes_gradcheck(name):
    x, layer = scatter("cpu", 12, 2, (4, 4, 4)), FLOAT64[name]()
    narrow, features = layer(x).dense(), x.features.detach().double().requires_grad_()
    layer.double()

    def run(rows):
        return layer(sp.SparseConvTensor(rows, x.indices, x.spatial_shape, x.batch_size)).dense()

    assert run(features).dtype == torch.float64
    assert_near(run(features).float(), narrow)
    assert torch.autograd.gradcheck(run, features, fast_mode=True)


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int32, torch.int64])
def test_dense_takes_integers_and_booleans(device, dtype):
    x = scatter(device)
    values = (x.features.detach() > 0).to(dtype)
    dense = x.replace_feature(values).dense()
    assert dense.dtype == dtype
    assert torch.equal(dense, x.replace_feature(values.float()).dense().to(dtype))
