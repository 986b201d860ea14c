"""Three published sparse backbones, written against any module with spconv's interface.

Only the layer tables (channels, kernels, strides) come from the publications:
SECOND (Yan et al. 2018), CenterPoint (Yin et al. 2021) and the sparse U-Net used
for indoor segmentation (Choy et al. 2019, with Pointcept's widths and depths).
"""

from types import ModuleType

import torch
from torch import nn

# The U-Net's widths and depths on the way down, and its widths on the way up.
UNET = (32, 32, 64, 128, 256), (2, 3, 4, 6), (96, 96, 128, 256, 256)
# The same for a U-Net of our own, none of whose layers is in sparsefold's shipped table of plans.
ODD_UNET = (40, 48, 80, 160, 320), (2, 2, 4, 4), (72, 112, 144, 208, 320)


def _norm(channels: int) -> nn.Module:
    return nn.BatchNorm1d(channels, eps=1e-3, momentum=0.01)


def _unit(sp: ModuleType, conv: nn.Module) -> nn.Module:
    return sp.SparseSequential(conv, _norm(conv.out_channels), nn.ReLU())


def _residual(sp: ModuleType, c_in: int, c_out: int, key: str) -> nn.Module:
    class Residual(sp.SparseModule):
        def __init__(self) -> None:
            super().__init__()
            self.first = sp.SubMConv3d(c_in, c_out, 3, padding=1, bias=False, indice_key=key)
            self.second = sp.SubMConv3d(c_out, c_out, 3, padding=1, bias=False, indice_key=key)
            self.first_norm, self.second_norm = _norm(c_out), _norm(c_out)
            self.project = None
            if c_in != c_out:
                self.project = sp.SparseSequential(sp.SubMConv3d(c_in, c_out, 1, bias=False), _norm(c_out))

        def forward(self, x):
            y = self.first(x)
            y = self.second(y.replace_feature(torch.relu(self.first_norm(y.features))))
            shortcut = x if self.project is None else self.project(x)
            return y.replace_feature(torch.relu(self.second_norm(y.features) + shortcut.features))

    return Residual()


def _detector(sp: ModuleType, c_in: int, widths: tuple[int, ...], residual: bool) -> nn.Module:
    def body(c: int, key: str) -> nn.Module:
        if residual:
            return _residual(sp, c, c, key)
        return _unit(sp, sp.SubMConv3d(c, c, 3, padding=1, bias=False, indice_key=key))

    layers = [_unit(sp, sp.SubMConv3d(c_in, widths[0], 3, padding=1, bias=False, indice_key="level0"))]
    layers += [body(widths[0], "level0") for _ in range(2 if residual else 1)]
    for level, padding in ((1, 1), (2, 1), (3, (0, 1, 1))):
        down = sp.SparseConv3d(
            widths[level - 1], widths[level], 3, 2, padding, bias=False, indice_key=f"down{level}"
        )
        layers += [_unit(sp, down), *(body(widths[level], f"level{level}") for _ in range(2))]
    layers.append(
        _unit(sp, sp.SparseConv3d(widths[3], 128, (3, 1, 1), (2, 1, 1), bias=False, indice_key="out"))
    )
    return sp.SparseSequential(*layers)


def second(sp: ModuleType, c_in: int) -> nn.Module:
    """12 convolutions, 16 to 64 channels: bound by map building and launch overhead."""
    return _detector(sp, c_in, (16, 32, 64, 64), residual=False)


def centerpoint(sp: ModuleType, c_in: int) -> nn.Module:
    """21 convolutions, 16 to 128 channels."""
    return _detector(sp, c_in, (16, 32, 64, 128), residual=True)


def odd_unet(sp: ModuleType, c_in: int) -> nn.Module:
    """The U-Net with 40 to 320 channels."""
    return unet(sp, c_in, ODD_UNET)


def unet(sp: ModuleType, c_in: int, table: tuple[tuple[int, ...], ...] = UNET) -> nn.Module:
    """A 5x5x5 stem, four stride-2 levels down and up, 32 to 256 channels."""
    down_widths, down_depths, up_widths = table

    class UNet(sp.SparseModule):
        def __init__(self) -> None:
            super().__init__()
            self.stem = _unit(
                sp, sp.SubMConv3d(c_in, down_widths[0], 5, padding=1, bias=False, indice_key="stem")
            )
            self.down, self.up, self.merge = nn.ModuleList(), nn.ModuleList(), nn.ModuleList()
            for i, depth in enumerate(down_depths):
                fine, coarse, up = down_widths[i], down_widths[i + 1], up_widths[i]
                shrink = sp.SparseConv3d(fine, coarse, 2, 2, bias=False, indice_key=f"down{i}")
                blocks = [_residual(sp, coarse, coarse, f"level{i + 1}") for _ in range(depth)]
                self.down.append(sp.SparseSequential(_unit(sp, shrink), *blocks))
                grow = sp.SparseInverseConv3d(up_widths[i + 1], up, 2, bias=False, indice_key=f"down{i}")
                self.up.append(_unit(sp, grow))
                blocks = [_residual(sp, up + fine, up, f"level{i}"), _residual(sp, up, up, f"level{i}")]
                self.merge.append(sp.SparseSequential(*blocks))
            self.head = sp.SubMConv3d(up_widths[0], 20, 1, bias=True)

        def forward(self, x):
            skips = [self.stem(x)]
            for down in self.down:
                skips.append(down(skips[-1]))
            x = skips.pop()
            for up, merge in zip(reversed(self.up), reversed(self.merge)):
                x = up(x)
                x = merge(x.replace_feature(torch.cat((x.features, skips.pop().features), 1)))
            return self.head(x)

    return UNet()
