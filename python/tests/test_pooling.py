"""Pooling and densifying, with two orders of gradient, against float64."""

import pytest
import torch

import oracle
import sparsefold.pytorch as sp
from samples import assert_near, assert_same, scatter, sparse


def check(got, x, reference):
    features = oracle.exact(x.features)
    expected = oracle.derivatives(reference(features), [features], 2)
    assert_near(oracle.derivatives(got, [x.features], 2), expected)


@pytest.mark.parametrize("kind", ["max", "max from zero", "average"])
@pytest.mark.parametrize("ndim", [1, 2, 3, 4])
def test_windows(device, ndim, kind):
    kernel, window = [3, 2, 1, 2][:ndim], ([2] * ndim, [1, 0, 0, 1][:ndim], [1, 2, 1, 1][:ndim])
    x = scatter(device, 7**ndim, 5, [7] * ndim)
    if kind == "average":
        y = getattr(sp, f"SparseAvgPool{ndim}d")(kernel, *window)(x)
    else:
        y = getattr(sp, f"SparseMaxPool{ndim}d")(kernel, *window, from_zero=kind != "max")(x)
    shape, indices = [4, 3, 4, 4][:ndim], x.indices.cpu()
    assert y.spatial_shape == shape
    assert_same(y.indices.cpu(), oracle.reached(indices, x.spatial_shape, 2, shape, kernel, window))

    def reference(features):
        values, present = (
            oracle.windows(oracle.to_dense(rows, indices, x.spatial_shape, 2), shape, kernel, window)
            for rows in (features, torch.ones_like(features))
        )
        if kind == "average":
            return oracle.at(values.sum(0) / present.sum(0).clamp(min=1), y.indices.cpu())
        largest = oracle.at(values.where(present > 0, -torch.inf).amax(0), y.indices.cpu())
        return largest if kind == "max" else largest.relu()

    check(y.features, x, reference)


def test_every_tied_maximum_gets_the_whole_gradient(device):
    x = sparse([(0, 0), (0, 1)], [3, 3], [2], device)
    sp.SparseMaxPool1d(2)(x).features.sum().backward()
    assert x.features.grad.tolist() == [[1], [1]]


@pytest.mark.parametrize(
    ("layer", "combine"), [(sp.SparseGlobalMaxPool, "amax"), (sp.SparseGlobalAvgPool, "mean")]
)
def test_whole_samples(device, layer, combine):
    x = scatter(device, channels=5)
    x.batch_size, samples = 3, x.indices[:, 0].cpu()

    def reference(features):
        rows = [getattr(features[samples == sample], combine)(0) for sample in (0, 1)]
        return torch.stack([*rows, features.new_zeros(5)])

    check(layer()(x), x, reference)


@pytest.mark.parametrize("channels_first", [True, False])
def test_dense(device, channels_first):
    x = scatter(device, channels=5, shape=(4, 6, 8))
    dense = x.dense(channels_first)
    assert dense.is_contiguous()

    def reference(features):
        last = oracle.to_dense(features, x.indices.cpu(), x.spatial_shape, 2)
        return last.movedim(-1, 1) if channels_first else last

    check(dense, x, reference)


def test_from_dense_undoes_dense(device):
    dense = scatter(device).dense(channels_first=False)
    x = sp.SparseConvTensor.from_dense(dense)
    assert (len(x.indices), x.spatial_shape, x.batch_size) == (150, [8, 8, 8], 2)
    assert_same(x.dense(channels_first=False), dense)
