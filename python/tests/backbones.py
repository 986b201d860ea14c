"""Three published architectures, written as their users write them, and how to compare their results."""

import torch
from torch import nn

import sparsefold.pytorch as sp
from samples import assert_near, assert_same, scatter
from sparsefold._native import Model, Network


def unit(conv):
    return sp.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels, eps=1e-3), nn.ReLU(inplace=True))


def plain(c_in, c_out, key, kernel=3):
    return unit(sp.SubMConv3d(c_in, c_out, kernel, padding=1, bias=False, indice_key=key))


class Residual(sp.SparseModule):
    def __init__(self, c_in, c_out, key):
        super().__init__()
        self.first = plain(c_in, c_out, key)
        self.second, self.norm = sp.SubMConv3d(c_out, c_out, 3, indice_key=key), nn.BatchNorm1d(c_out)
        self.project = sp.SubMConv3d(c_in, c_out, 1) if c_in != c_out else sp.Identity()

    def forward(self, x):
        y = self.second(self.first(x))
        features = self.norm(y.features)
        features += self.project(x).features
        return y.replace_feature(torch.relu(features))


def detector(widths, block, first_depth):
    layers = [plain(4, widths[0], 0), *(block(widths[0], widths[0], 0) for _ in range(first_depth))]
    for level, padding in ((1, 1), (2, 1), (3, (0, 1, 1))):
        fine, width = widths[level - 1 : level + 1]
        layers.append(
            unit(sp.SparseConv3d(fine, width, 3, 2, padding, bias=False, indice_key=f"down{level}"))
        )
        layers += [block(width, width, level) for _ in range(2)]
    return sp.SparseSequential(
        *layers, unit(sp.SparseConv3d(widths[3], 128, (3, 1, 1), (2, 1, 1), bias=False))
    )


class Level(sp.SparseModule):
    """One level of a U-Net with all those below it: Pointcept's depths, at a quarter of its widths."""

    WIDTHS, UP_WIDTHS, DEPTHS = (8, 8, 16, 32, 64), (24, 24, 32, 64, 64), (2, 3, 4, 6)

    def __init__(self, i=0):
        super().__init__()
        (fine, coarse), (up, below), key = self.WIDTHS[i : i + 2], self.UP_WIDTHS[i : i + 2], f"down{i}"
        self.inner = sp.SparseSequential(
            unit(sp.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=key)),
            *(Residual(coarse, coarse, i + 1) for _ in range(self.DEPTHS[i])),
            Level(i + 1) if i < 3 else sp.SparseIdentity(),
            unit(sp.SparseInverseConv3d(below, up, 2, key, bias=False)),
        )
        self.merge = sp.SparseSequential(Residual(up + fine, up, i), Residual(up, up, i))

    def forward(self, skip):
        x = self.inner(skip)
        return self.merge(x.replace_feature(torch.cat((x.features, skip.features), 1)))


BACKBONES = {
    "second": lambda: detector((16, 32, 64, 64), plain, 1),
    "centerpoint": lambda: detector((16, 32, 64, 128), Residual, 2),
    "unet": lambda: sp.SparseSequential(plain(4, 8, "stem", 5), Level(), sp.SubMConv3d(24, 20, 1)),
}


def scan(device="cpu", rows=300, shape=(32, 16, 16), batch=2, channels=4, dtype=torch.float32):
    x = scatter(device, rows, channels, shape, batch, dtype)
    return x.replace_feature(x.features.detach())


def scans(device="cpu", dtype=torch.float32):
    """Of changing rows, grids and batch sizes, with an empty one among them."""
    sizes = (300, (32, 16, 16), 2), (0, (32, 16, 16), 1), (700, (41, 19, 32), 3), (1, (25, 16, 16), 1)
    return [scan(device, *size, dtype=dtype) for size in sizes]


def trained(model, *example):
    """The model in eval mode, with norms that have statistics and parameters of their own."""
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.momentum = 1
            if module.affine:
                nn.init.normal_(module.weight, 1, 0.2)
                nn.init.normal_(module.bias, 0, 0.2)
    with torch.no_grad():
        model.train()(*(example or [scan(next(model.parameters()).device, 1500)]))
    return model.eval()


def run_file(path, x):
    """The file's outputs by name: features, indices and spatial shape."""
    model = Model.load(str(path))
    outputs, _ = Network(model, x.features).run(*x._parts())
    return dict(zip(model.outputs, outputs))


def assert_alike(got, expected, tolerance=1e-4):
    """Compares two results of any structure."""
    assert type(got) is type(expected)
    if isinstance(got, sp.SparseConvTensor):
        assert (got.spatial_shape, got.batch_size) == (expected.spatial_shape, expected.batch_size)
        assert [*got.indice_dict] == [*expected.indice_dict]
        assert_same(got.indices, expected.indices)
        assert_alike(got.features, expected.features, tolerance)
    elif isinstance(got, torch.Tensor):
        assert (got.dtype, got.device) == (expected.dtype, expected.device)
        assert_near(got, expected, tolerance)
    elif isinstance(got, dict):
        assert [*got] == [*expected]
        assert_alike([*got.values()], [*expected.values()], tolerance)
    elif isinstance(got, (list, tuple)):
        assert len(got) == len(expected)
        for ours, theirs in zip(got, expected):
            assert_alike(ours, theirs, tolerance)
    else:
        assert got == expected


class Written(nn.Module):
    """Some layers, and a `forward` that is given as a function of the module and its arguments."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        self.a = unit(sp.SubMConv3d(4, 8, 3, indice_key="fine"))
        self.b = sp.SubMConv3d(8, 8, 3, indice_key="fine")
        self.down = sp.SparseConv3d(8, 8, 3, 2, 1, indice_key="down")
        self.up = sp.SparseInverseConv3d(8, 8, 3, "down")
        self.gain = nn.Parameter(torch.randn(8))
        for name, layer in layers.items():
            self.add_module(name, layer)
        self.eval()

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)
