"""Record what TorchSparse 2.1 computes on tiny inputs, or hold any `torchsparse` to such a record.

    python torchsparse_cases.py record OUT.npz --seed 1 --device cuda
    python torchsparse_cases.py check IN.npz --device cpu

Every number that enters a convolution is a small integer, so TF32 and fp16 lose nothing. Rows are
compared in the order of their coordinates; `same_rows` says whether a layer kept its input's order.
"""

import argparse
import os
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import torch
import torchsparse
import torchsparse.nn as spnn
import torchsparse.nn.functional as F
from torchsparse import SparseTensor
from torchsparse.utils.collate import sparse_collate, sparse_collate_fn
from torchsparse.utils.quantize import sparse_quantize

ROWS, GRID = 240, (2, 10, 9, 8)  # batch, x, y, z: one odd extent, so that strided layers meet a ragged edge


class Draw:
    def __init__(self, seed, device):
        self.rng, self.device = np.random.default_rng(seed), device

    def numbers(self, *shape, bound=3):
        return torch.tensor(
            self.rng.integers(-bound, bound + 1, shape), dtype=torch.float32, device=self.device
        )

    def coords(self):
        cells = self.rng.permutation(int(np.prod(GRID)))[:ROWS]
        return torch.tensor(np.stack(np.unravel_index(cells, GRID), 1), dtype=torch.int32, device=self.device)

    def points(self):
        """Rows of (batch, x, y, z) in eighths of a voxel, several to a voxel."""
        rows = self.rng.integers(0, (2, 40, 40, 32), (ROWS, 4)) / (1, 8, 8, 8)
        return torch.tensor(rows, dtype=torch.float32, device=self.device)

    def tensor(self, channels, shift=0, **options):
        coords = self.coords()
        coords[:, 1:] += shift
        return SparseTensor(feats=self.numbers(ROWS, channels), coords=coords, **options)

    def fill(self, module, thin=False):
        """Give `module` weights of -1, 0 and 1. Thin ones are mostly 0, which keeps a deep network's sums small."""
        for _, parameter in sorted(module.to(self.device).named_parameters()):
            values = self.numbers(*parameter.shape, bound=1)
            parameter.data.copy_(values * (self.numbers(*parameter.shape, bound=1) == 0) if thin else values)
        return module


@contextmanager
def settings(**changes):
    if changes:
        config = F.conv_config.get_default_conv_config().copy()
        for name, value in changes.items():
            setattr(config, name, value)
        F.conv_config.set_global_conv_config(config)
    try:
        yield
    finally:
        if changes:
            F.conv_config.clear_global_conv_config()


def row_order(x):
    return torch.from_numpy(np.lexsort(x.C.cpu().numpy().T[::-1])).to(x.C.device)


def describe(y, x):
    order = row_order(y)
    layout = {"stride": y.s, "spatial_range": y.spatial_range or (), "same_rows": torch.equal(y.C, x.C)}
    return {"coords": y.C[order], "feats": y.F[order], **layout}


def gradients(draw, out, **sources):
    slopes = torch.autograd.grad(out, list(sources.values()), draw.numbers(*out.shape, bound=1).to(out.dtype))
    return {f"grad.{name}": slope for name, slope in zip(sources, slopes)}


def conv(
    draw, kernel, stride=1, *, widths=(4, 8), given=None, config=None, half=False, grad=False, **options
):
    x = draw.tensor(widths[0], **given or {})
    layer = draw.fill(spnn.Conv3d(*widths, kernel, stride, **options)).train(grad)
    if half:
        x.F, layer = x.F.half(), layer.half()
    x.F.requires_grad_(grad)
    with settings(**config or {}), torch.set_grad_enabled(grad):
        y = layer(x)
        slopes = (
            gradients(draw, y.F[row_order(y)], input=x.F, **dict(layer.named_parameters())) if grad else {}
        )
    return describe(y, x) | slopes


def down_and_up(draw, kernel, padding=0, given=None):
    # TorchSparse finds its way back only to coordinates that a layer has produced: hence the first one.
    down = spnn.Conv3d(8, 16, kernel, 2, padding)
    up = spnn.Conv3d(16, 4, kernel, 2, padding, transposed=True, bias=True)
    net, x = (
        draw.fill(torch.nn.Sequential(spnn.Conv3d(4, 8, 1), down, up), thin=True),
        draw.tensor(4, **given or {}),
    )
    with torch.no_grad():
        return describe(net.eval()(x), x)


def unet(draw, grad=False):
    def block(*shape, **options):
        return torch.nn.Sequential(spnn.Conv3d(*shape, **options), spnn.ReLU(True))

    net = torch.nn.ModuleDict({
        "stem": block(4, 8, 3), "down1": block(8, 8, 2, 2), "body": block(8, 8, 3), "down2": block(8, 16, 2, 2),
        "up2": block(16, 8, 2, 2, transposed=True), "up1": block(16, 8, 2, 2, transposed=True),
        "merge": block(16, 8, 3), "head": spnn.Conv3d(8, 4, 1, bias=True),
    })  # fmt: skip
    net, x = draw.fill(net, thin=True).train(grad), draw.tensor(4)
    x.F.requires_grad_(grad)
    with torch.set_grad_enabled(grad):
        fine = net.stem(x)
        middle = net.down1(fine)
        middle = middle + net.body(middle)
        rising = net.up1(torchsparse.cat([net.up2(net.down2(middle)), middle]))
        y = net.head(net.merge(torchsparse.cat([rising, fine])))
    return describe(y, x) | (gradients(draw, y.F, input=x.F, **dict(net.named_parameters())) if grad else {})


def state_dict(draw):
    layers = [spnn.Conv3d(4, 8, kernel) for kernel in (1, 2, 3, 5, (3, 1, 3))]
    layers += [spnn.Conv3d(4, 8, 1, 2), spnn.Conv3d(4, 8, 2, 2, bias=True, transposed=True)]
    layers += [spnn.BatchNorm(8), spnn.GroupNorm(2, 8), spnn.ReLU()]
    return {name: tuple(value.shape) for name, value in torch.nn.Sequential(*layers).state_dict().items()}


def norms_and_activations(draw):
    x, batch, group = draw.tensor(8), draw.fill(spnn.BatchNorm(8)), draw.fill(spnn.GroupNorm(2, 8))
    out = {"batch_train": batch(x).F, "batch_eval": batch.eval()(x).F, "running_var": batch.running_var}
    return out | {"group": group(x).F, "relu": spnn.ReLU()(x).F, "leaky": spnn.LeakyReLU(0.125)(x).F}


def cat_add_and_pool(draw):
    x = draw.tensor(4, stride=2, spatial_range=GRID)
    other = SparseTensor(draw.numbers(ROWS, 4), x.C, 2)
    out = {f"cat.{name}": value for name, value in describe(torchsparse.cat([x, other]), x).items()}
    return out | {"sum": (x + other).F, "mean": spnn.GlobalAvgPool()(x), "max": spnn.GlobalMaxPool()(other)}


def quantize_and_collate(draw):
    points, feats = draw.points().cpu().numpy()[:, 1:] - 2, draw.numbers(ROWS, 4).cpu().numpy()
    cells, first, inverse = sparse_quantize(points, (1.0, 0.5, 2.0), return_index=True, return_inverse=True)
    parts = [SparseTensor(feats[first][part], cells[part]) for part in (slice(20), slice(20, None))]
    batch = sparse_collate(parts)
    nested = sparse_collate_fn([{"scan": part, "label": np.arange(3) + i} for i, part in enumerate(parts)])
    out = {"cells": cells, "first": first, "inverse": inverse, "plain": sparse_quantize(points, 2)}
    return out | {"coords": batch.C, "feats": batch.F, "nested": nested["scan"].C, "labels": nested["label"]}


def hash_query(draw):
    known, asked = draw.coords(), draw.coords()
    out = {"rows": F.sphashquery(F.sphash(asked), F.sphash(known))}
    for size, stride in ((2, 1), (2, 2), (3, 1)):
        offsets = spnn.utils.get_kernel_offsets(size, stride, 1, device=draw.device)
        out[f"around{size}by{stride}"] = F.sphashquery(F.sphash(asked, offsets), F.sphash(known))
    return out


def voxelize(draw):
    cells, feats = draw.points().floor().int(), draw.numbers(ROWS, 4).requires_grad_()
    voxels = torch.unique(cells[: ROWS // 2], dim=0)  # some points are left without a voxel
    rows = F.sphashquery(F.sphash(cells), F.sphash(voxels))
    counts = F.spcount(rows.int(), len(voxels))
    means = F.spvoxelize(feats, rows, counts)
    return {"rows": rows, "counts": counts, "means": means} | gradients(draw, means, input=feats)


def devoxelize(draw):
    points, feats = draw.points()[:, 1:], draw.numbers(40, 8).requires_grad_()
    corners = (draw.numbers(ROWS, 8, bound=25) + 14).clamp(min=-1).int()
    weights = F.calc_ti_weights(points, corners)
    blend = F.spdevoxelize(feats, corners, weights)
    out = {"weights": weights, "coarse_weights": F.calc_ti_weights(points, corners, scale=2), "blend": blend}
    return out | gradients(draw, blend, input=feats)


def dense(draw):
    x = draw.tensor(4, spatial_range=GRID)
    x.F.requires_grad_()
    grid = x.dense()
    return {"grid": grid} | gradients(draw, grid, input=x.F)


def hash_table(draw):
    """The backend's own table, which SPVNAS fills and asks with the batch as the last column."""
    from torchsparse.backend import GPUHashTable

    known, asked = (draw.coords().roll(-1, 1).contiguous() for _ in range(2))
    storage = [torch.zeros(2 * ROWS, dtype=dtype, device=draw.device) for dtype in (torch.int64, torch.int32)]
    table, ones = GPUHashTable(*storage), torch.ones(3, dtype=torch.int32, device=draw.device)
    table.insert_coords(known)
    return {
        f"size{size}": table.lookup_coords(asked, ones * size, ones, size**3)[:ROWS] for size in (1, 2, 3)
    }


RANGED, HASHMAP = {"spatial_range": (2, 12, 12, 12)}, {"kmap_mode": "hashmap"}
GENERATIVE = {"transposed": True, "generative": True, "config": HASHMAP}
COARSE = {"stride": 2, "spatial_range": (2, 64, 64, 64)}
PLAIN = (
    state_dict,
    quantize_and_collate,
    norms_and_activations,
    cat_add_and_pool,
    hash_query,
    voxelize,
    devoxelize,
    dense,
)

# The likelier a case is to fault on a GPU, the later it comes.
CASES = {case.__name__: case for case in PLAIN} | {
    "k1_bias": partial(conv, kernel=1, bias=True, grad=True),
    "k2": partial(conv, kernel=2),
    "k3_bias": partial(conv, kernel=3, bias=True, given=RANGED),
    "k5": partial(conv, kernel=5),
    "k313": partial(conv, kernel=(3, 1, 3), widths=(16, 16)),
    "k2_s2": partial(conv, kernel=2, stride=2),
    "k2_s2_range": partial(conv, kernel=2, stride=2, given=RANGED),
    "k3_s2": partial(conv, kernel=3, stride=2),
    "k3_s2_padded_range": partial(conv, kernel=3, stride=2, padding=(1, 1, 0), given=RANGED),
    "k113_s112_range": partial(conv, kernel=(1, 1, 3), stride=(1, 1, 2), given=RANGED),
    "k2_transposed": partial(down_and_up, kernel=2),
    "k3_transposed_range": partial(down_and_up, kernel=3, padding=1, given=RANGED),
    "unet": unet,
    "k3_half_sorted": partial(conv, kernel=3, widths=(16, 16), half=True, config={"ifsort": True}),
    "hash_table": hash_table,
    "k3_hashmap_negative": partial(conv, kernel=3, config=HASHMAP, given={"shift": -4}),
    "k2_s2_hashmap_negative": partial(conv, kernel=2, stride=2, config=HASHMAP, given={"shift": -4}),
    "k3_s2_hashmap_spconv": partial(conv, kernel=3, stride=2, padding=1, config=HASHMAP),
    "k3_s2_hashmap_minkowski": partial(
        conv, kernel=3, stride=2, config=HASHMAP | {"downsample_mode": "minkowski"}
    ),
    "k3_gradients": partial(conv, kernel=3, widths=(16, 16), bias=True, grad=True),
    "k3_s2_gradients": partial(conv, kernel=3, stride=2, padding=1, given=RANGED, grad=True),
    "unet_gradients": partial(unet, grad=True),
    "k5_gradients": partial(conv, kernel=5, grad=True),
    "k2_generative": partial(conv, kernel=2, stride=2, given=COARSE, **GENERATIVE),
    "k3_generative": partial(conv, kernel=3, stride=2, given=COARSE, **GENERATIVE),
}


def run(name, seed, device):
    results = CASES[name](Draw(seed, device))
    return {
        key: np.asarray(value.detach().cpu() if torch.is_tensor(value) else value)
        for key, value in results.items()
    }


def headline(error):
    return " ".join([f"{type(error).__name__}:", *str(error).splitlines()[:1]])[:200]


def record(args):
    saved = dict(np.load(args.file)) if args.resume else {"seed": np.array(args.seed)}
    for position, name in list(enumerate(CASES, 1))[args.resume :]:
        failed = False
        try:
            saved |= {f"{name}/{key}": value for key, value in run(name, args.seed, args.device).items()}
        except Exception as error:
            failed = True
            print(f"{name}: left out, {headline(error)}", flush=True)
        np.savez_compressed(args.file, **saved)
        if (
            failed and args.device != "cpu"
        ):  # a fault on a GPU spoils the whole process, so go on in a new one
            os.execv(sys.executable, [sys.executable, *sys.argv, "--resume", str(position)])
    print(f"{len({key.split('/')[0] for key in saved} - {'seed'})} of {len(CASES)} cases recorded")


def difference(got, expected):
    if got.keys() != expected.keys():
        return f"only one side has {sorted(got.keys() ^ expected.keys())}"
    for key, value in expected.items():
        if got[key].shape != value.shape:
            return f"{key} has shape {got[key].shape}, not {value.shape}"
        wrong = ~np.isclose(got[key].astype(float), value.astype(float), rtol=1e-5, atol=1e-5)
        if wrong.any():
            return f"{key} differs in {wrong.sum()} of {wrong.size} places, first {got[key][wrong][0]} for {value[wrong][0]}"


def check(args):
    saved, cases, held = dict(np.load(args.file)), {}, 0
    seed = int(saved.pop("seed"))
    for path, value in saved.items():
        name, key = path.split("/")
        cases.setdefault(name, {})[key] = value
    for name, expected in cases.items():
        try:
            problem = difference(run(name, seed, args.device), expected)
        except Exception as error:
            problem = headline(error)
        held += not problem
        if problem:
            print(f"{name}: {problem}", flush=True)
    print(f"{held} of {len(cases)} cases hold")
    sys.exit(int(held < len(cases) or not cases))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=("record", "check"))
    parser.add_argument("file", help="the record, an .npz file")
    parser.add_argument("--seed", type=int, default=1, help="for record; check takes the record's")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--resume", type=int, default=0, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    {"record": record, "check": check}[arguments.action](arguments)
