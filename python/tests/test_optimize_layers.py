"""Norms, gates and changes of sites, as programs write them, are native in `optimize` and `export`."""

import contextlib

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import sparsefold.pytorch as sp
from backbones import Written, assert_alike, run_file, scan

pytestmark = pytest.mark.usefixtures("no_grad")

SIZES = (300, (32, 16, 16)), (700, (41, 19, 32))


def check_native(model, device, path, batches=(2, 3), tolerance=1e-4, dtype=torch.float32):
    """Nothing of the model may stay in PyTorch, and its file must hold for another scan, grid and batch."""
    model = model.to(device, dtype)
    inputs = [scan(device, *size, batch, dtype=dtype) for size, batch in zip(SIZES, batches)]
    fast = sp.optimize(model)
    for x in inputs:
        assert_alike(fast(x), model(x), tolerance)
        assert fast.report == sp.Report({"": []}), fast.report
    if path:
        sp.export(model, inputs[0], path / "model")
        y = model(inputs[1])
        assert_alike(
            run_file(path / "model", inputs[1])["output"], (y.features, y.indices, y.spatial_shape), tolerance
        )
    return fast


def around(function, **layers):
    """A model with a function of a sparse tensor between two layers."""

    def forward(m, x):
        x = m.down(m.a(x))
        y = function(m, x)
        return m.last(x.replace_feature(y) if isinstance(y, torch.Tensor) else y)

    return Written(forward, **{"last": sp.SubMConv3d(8, 8, 3), **layers})


def kinds(fast):
    partition = fast._accelerator.traces[0].program.partition
    return [layer.kind for each, outputs in partition.outputs.items() for layer in each.needed(outputs)]


def gate(m, f):
    first, second = f.chunk(2, 1)
    return torch.cat([first * second.sigmoid(), f[:, 1:4] * f[:, :1], f[:, 7, None]], 1)


def written_layer_norm(m, f):
    centred = f - f.mean(1, keepdim=True)
    return centred / torch.sqrt(centred.pow(2).mean(1, keepdim=True) + 1e-3) * m.gain


ON_ROWS = {
    "norms": lambda m, f: F.silu(F.layer_norm(f, [8], m.gain, -m.gain)) + F.rms_norm(f, [8], m.gain),
    "a written RMS norm": lambda m, f: f * torch.rsqrt(f.square().mean(-1, keepdim=True) + 1e-3) * m.gain,
    "a written layer norm": written_layer_norm,
    "activations": lambda m, f: F.elu(f, 0.5).tanh() + F.prelu(f, m.gain) + F.prelu(f, m.gain[:1]).abs(),
    "softmax": lambda m, f: f.softmax(-1) * f,
    "gates and slices": gate,
}


@pytest.mark.parametrize("name", ON_ROWS)
def test_operations_on_rows(name, device, tmp_path):
    check_native(around(lambda m, x: ON_ROWS[name](m, x.features)), device, tmp_path)


def test_a_norm_in_float32_reads_and_writes_the_narrow_type(device, tmp_path):
    def norms(m, x):
        features = F.silu(F.layer_norm(x.features.float(), [8], m.gain.float()).type(x.features.dtype))
        return F.rms_norm(features * 0.01, [8])

    assert "cast" not in kinds(
        check_native(around(norms), device, tmp_path, tolerance=1e-2, dtype=torch.float16)
    )


def squeeze_and_excite(m, x):
    return x.features * m.excite(m.mean(x)).sigmoid()[x.indices[:, 0].long()]


def written_instance_norm(m, x):
    samples = x.indices[:, 0].long()
    centred = x.features - m.mean(x)[samples]
    return centred * (m.mean(x.replace_feature(centred * centred)) + 1e-3).rsqrt()[samples]


def sample_by_sample(m, x):
    result = torch.zeros_like(x.features)
    for sample in range(x.batch_size):
        mask = x.indices[:, 0] == sample
        result[mask] = m.norm(x.features[mask].t()[None])[0].t()
    return F.silu(result)


def torch_normalises_no_rows():
    with contextlib.suppress(RuntimeError):
        return F.group_norm(torch.zeros(1, 8, 0), 2) is not None
    return False


@pytest.mark.parametrize("function", [squeeze_and_excite, written_instance_norm, sample_by_sample])
def test_operations_on_samples(function, device, tmp_path):
    layers = {"mean": sp.SparseGlobalAvgPool(), "excite": nn.Linear(8, 8), "norm": nn.GroupNorm(2, 8)}
    nn.init.normal_(layers["norm"].bias)
    model = around(function, **layers)
    if function is sample_by_sample and not torch_normalises_no_rows():
        x = scan(device)
        assert_alike(sp.optimize(model.to(device))(x), model(x))
        pytest.skip("this torch's group norm branches on a sample's rows, so no tracer takes it whole")
    check_native(model, device, tmp_path)


@pytest.mark.parametrize("norm", [nn.GroupNorm(4, 8), nn.InstanceNorm1d(8, affine=True)], ids=type)
def test_a_norm_over_all_rows_is_one_of_samples_only_in_a_batch_of_one(norm, device):
    def forward(m, x):
        x = m.a(x)
        return m.b(x.replace_feature(m.norm(x.features.t().unsqueeze(0)).squeeze(0).t()))

    model, x = Written(forward, norm=norm), scan(device)
    fast = check_native(model, device, None, (1, 1))
    assert_alike(fast(x), model(x))
    assert not fast.report.whole


def on_grid(x, features, indices, shape):
    return sp.SparseConvTensor(features, indices, shape, x.batch_size)


def pruned_by_a_head(m, x):
    keep = m.score(x.features).squeeze(1).sigmoid() > 0.5
    return on_grid(x, x.features[keep], x.indices[keep], x.spatial_shape)


def doubled(m, x):
    indices = x.indices.clone()
    indices[:, 1:] *= 2
    indices[:, 3] += 1
    return on_grid(x, x.features, indices, [2 * extent for extent in x.spatial_shape])


def merged(x, features, indices, shape):
    indices, rows = torch.unique(indices, dim=0, return_inverse=True)
    return on_grid(x, features.new_zeros(indices.shape[0], 8).index_add_(0, rows, features), indices, shape)


def with_a_coarser_level(m, x):
    coarse = m.shrink(x)
    coarse.indices[:, 1:] *= 2
    features, indices = torch.cat([coarse.features, x.features]), torch.cat([coarse.indices, x.indices])
    return features, indices, x.spatial_shape


ON_SITES = {
    "a mask of scores": pruned_by_a_head,
    "a mask of means": lambda m, x: x.select_by_index(x.features.mean(1) <= 0),
    "a mask of coords": lambda m, x: x.select_by_index(x.indices[:, 2] >= 3),
    "scaled coords": doubled,
    "swapped axes": lambda m, x: on_grid(x, x.features, x.indices[:, [0, 3, 2, 1]], x.spatial_shape[::-1]),
    "a fixed grid": lambda m, x: on_grid(x, x.features, x.indices, [32, 32, 32]),
    "stacked levels": lambda m, x: on_grid(x, *with_a_coarser_level(m, x)),
    "merged levels": lambda m, x: merged(x, *with_a_coarser_level(m, x)),
    "merged on a fixed grid": lambda m, x: merged(x, *with_a_coarser_level(m, x)[:2], [64, 64, 64]),
}


@pytest.mark.parametrize("name", ON_SITES)
def test_operations_on_sites(name, device, tmp_path):
    layers = {"score": nn.Linear(8, 1, bias=False), "shrink": sp.SparseConv3d(8, 8, 3, 2, 1)}
    check_native(around(ON_SITES[name], **layers, last=sp.SparseConv3d(8, 8, 3, 1, 1)), device, tmp_path)


def test_a_mask_that_keeps_no_row(device):
    model = around(lambda m, x: x.select_by_index(x.features[:, 0] > 5)).to(device)
    fast, x = sp.optimize(model), scan(device)
    for each in (x, x.replace_feature(x.features * 1e3), x):
        assert_alike(fast(each), model(each))
    assert len(model(x).features) == 0
    assert fast.report.whole


def test_merged_rows_that_lie_outside_the_grid_are_kept(device):
    def forward(m, x):
        x = m.a(x)
        return m.flat(merged(x, x.features, x.indices[:, [0, 2, 3]], x.spatial_shape[1:]))

    model, x = Written(forward, flat=sp.SubMConv2d(8, 8, 3)), scan(device)
    fast = check_native(model, device, None)
    x.indices[:2, 2] = torch.tensor([-1, 16])
    assert_alike(fast(x), model(x))


def test_a_level_that_outgrows_the_grid_on_which_it_is_merged(device):
    model = around(lambda m, x: merged(x, *with_a_coarser_level(m, x)), shrink=sp.SparseConv3d(8, 8, 2, 2, 1))
    fast = sp.optimize(model.to(device))
    for extent in (14, 14, 16, 14):
        x = scan(device, shape=[extent] * 3)
        assert_alike(fast(x), model(x))


def flatten_height(dense):
    batch, channels, depth, height, width = dense.shape
    return dense.view(batch, channels * depth, height, width)


@pytest.mark.parametrize(
    "arrange", [flatten_height, lambda dense: dense.permute(0, 3, 4, 1, 2).contiguous().flatten(1, 2)]
)
def test_a_dense_result_may_be_rearranged(arrange, device, tmp_path):
    model, x = Written(lambda m, x: arrange(m.down(m.a(x)).dense())).to(device), scan(device)
    fast, other = sp.optimize(model), scan(device, *SIZES[1], 3)
    assert_alike(fast(x), model(x))
    assert fast.report.whole
    sp.export(model, x, tmp_path / "model")
    assert_alike(run_file(tmp_path / "model", other)["output"][0], model(other))


def test_a_grid_in_an_array_may_change(device):
    def forward(m, features, indices, shape):
        return m.dense(m.down(m.a(sp.SparseConvTensor(features, indices, shape + 1, 2))).dense())

    for dense in (nn.Conv3d(8, 2, 3, 2), nn.Identity()):
        model, x = Written(forward, dense=dense).to(device), scan(device)
        fast = sp.optimize(model)
        for extent in (32, 32, 40, 32, 50):
            arguments = x.features, x.indices, np.array([extent, 16, 16])
            assert_alike(fast(*arguments), model(*arguments))
            assert fast.report.whole
    # Without a dense layer, the second trace serves every grid.
    assert len(fast._accelerator.traces) == 2
