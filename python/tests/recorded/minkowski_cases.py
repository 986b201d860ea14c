"""Hold any `MinkowskiEngine` to results recorded from the real one.

    python minkowski_cases.py record OUT.npz [--seed N]
    python minkowski_cases.py check IN.npz [--device cuda]

Each `case_*` draws its inputs from a Trial and hands results back to it: `by_coords` where the row
order is free, `in_order` where programs depend on it, `value` for anything else. The Trial then
adds the gradients of all those results with respect to every input and weight it gave out.
"""

import argparse
import sys
import zlib

import MinkowskiEngine as ME
import numpy as np
import torch

TOLERANCE = 1e-4  # as a share of an array's largest magnitude, or of 1 if that is smaller


def ranking(coords):
    """The row indices that sort coordinates, first column first."""
    return torch.from_numpy(np.lexsort(coords.cpu().numpy().T[::-1])).to(coords.device)


class Trial:
    """The inputs and results of one run of one case."""

    def __init__(self, name, seed, device):
        self.rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
        self.device = device
        self.results, self.leaves, self.losses = {}, [], []

    def floats(self, array):
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def features(self, rows, channels=3):
        leaf = self.floats(self.rng.normal(size=(rows, channels))).requires_grad_()
        self.leaves.append(("input", leaf))
        return leaf.clone()  # so that in-place operations are allowed

    def points(self, rows=120, D=3, batches=2, low=-3, high=3):
        """Real-valued positions behind a batch column, grouped by batch as collation leaves them."""
        batch = np.arange(rows) * batches // rows
        return np.column_stack([batch, self.rng.uniform(low, high, (rows, D))])

    def coords(self, step=1, repeats=False, **where):
        cells = np.floor(self.points(**where)).astype(np.int32)
        cells[:, 1:] *= step
        if not repeats:
            cells = cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
        return torch.from_numpy(cells).to(self.device)

    def sparse(self, channels=3, stride=1, beside=None, **where):
        coords = self.coords(step=stride, **where)
        manager = None if beside is None else beside.coordinate_manager
        features = self.features(len(coords), channels)
        return ME.SparseTensor(features, coords, tensor_stride=stride, coordinate_manager=manager)

    def field(self, **options):
        points = self.floats(self.points(low=-2, high=2))
        return ME.TensorField(features=self.features(len(points)), coordinates=points, **options)

    def layer(self, module):
        module.to(self.device)
        for name, weight in sorted(module.named_parameters()):
            with torch.no_grad():
                weight.copy_(self.floats(self.rng.normal(0, 0.5, tuple(weight.shape))))
            self.leaves.append((name, weight))
        return module

    def conv(self, *args, kind="Convolution", D=3, **options):
        return self.layer(getattr(ME, "Minkowski" + kind)(*args, dimension=D, **options))

    def mask(self, x):
        """Keeps about half the rows, the same ones whatever their order."""
        keep = torch.from_numpy(self.rng.random(len(x)) < 0.5).to(self.device)
        return keep[ranking(x.C).argsort()]

    def value(self, label, value):
        if torch.is_tensor(value):
            if value.requires_grad:
                self.losses.append((value * self.floats(self.rng.normal(size=value.shape))).sum())
            value = value.detach().cpu().numpy()
        self.results[f"{len(self.results):02} {label}"] = np.array(value)

    def rows(self, coords, features, order=slice(None)):
        self.value("coordinates", coords[order])
        self.value("features", features[order])

    def in_order(self, x, order=slice(None)):
        self.rows(x.C, x.F, order)
        if isinstance(x, ME.SparseTensor):
            self.value("tensor_stride", list(x.tensor_stride))

    def by_coords(self, x):
        self.in_order(x, ranking(x.C))

    def same_map(self, x, y):
        self.value("same key", bool(x.coordinate_map_key == y.coordinate_map_key))

    def refused(self, label, action):
        try:
            action()
        except (AssertionError, RuntimeError, ValueError):
            return self.value("refusal of " + label, True)
        self.value("refusal of " + label, False)

    def finish(self):
        if self.losses:
            sum(self.losses).backward()
        for name, leaf in self.leaves:
            self.value("gradient of " + name, torch.zeros_like(leaf) if leaf.grad is None else leaf.grad)
        return self.results


# Tensors


def case_tensor_basics(t):
    x = t.sparse(stride=4)
    t.in_order(x)
    t.value("sizes", [x.D, x.dimension, len(x), *x.shape, *x.size()])
    t.value("types", [str(x.coordinates.dtype), str(x.features.dtype)])
    t.in_order(ME.SparseTensor(t.features(120), t.floats(t.points())))  # floored for us


def case_tensor_duplicates(t):
    for mode in "RANDOM_SUBSAMPLE", "UNWEIGHTED_AVERAGE", "UNWEIGHTED_SUM":
        coords, mode = t.coords(repeats=True, low=-2, high=1), ME.SparseTensorQuantizationMode[mode]
        x = ME.SparseTensor(t.features(len(coords)), coords, quantization_mode=mode)
        t.in_order(x)
        t.value("unique_index", x.unique_index)
        t.value("inverse_mapping", x.inverse_mapping)


def case_tensor_shared_key(t):
    x = t.sparse()
    shared = dict(coordinate_manager=x.coordinate_manager)
    y = ME.SparseTensor(t.features(len(x), 2), coordinate_map_key=x.coordinate_map_key, **shared)
    t.in_order(y)
    t.same_map(x, y)
    t.same_map(x, ME.SparseTensor(x.F, x.C, **shared))


def case_tensor_decomposed(t):
    x = t.sparse(batches=3)
    for part in zip(x.decomposed_coordinates, x.decomposed_features):
        t.rows(*part, ranking(part[0]))
    for rows in x.decomposition_permutations:
        t.value("rows", rows.sort().values)
    t.rows(x.coordinates_at(1), x.features_at(1), ranking(x.coordinates_at(1)))
    coords, features = x.decomposed_coordinates_and_features
    t.rows(coords[2], features[2], ranking(coords[2]))


def case_tensor_dense(t):
    x, y = t.sparse(D=2, rows=20, stride=2, low=1, high=5), t.sparse(D=2, rows=30)
    corner, shape = torch.IntTensor([-4, -3]), torch.Size([3, 3, 8, 7])
    for parts in x.dense(), x.dense(contract_stride=False), y.dense(shape, corner):
        for label, part in zip(["grid", "corner", "stride"], parts):
            t.value(label, part)
    t.refused("negative coordinates", y.dense)
    t.in_order(ME.to_sparse(x.dense()[0]))


def case_arithmetic_on_one_map(t):
    x = t.sparse()
    y = t.conv(3, 3, 3)(x)
    for result in x + y, x - y, x * y, x / torch.full_like(x.F, 4), ME.cat(x, y, x):
        t.in_order(result)
    total = x + y
    total += y
    t.in_order(total)


def case_arithmetic_across_maps(t):
    x = t.sparse()
    y, stranger = t.sparse(beside=x), t.sparse()
    t.by_coords(x + y)
    t.refused("+= across maps", lambda: x.__iadd__(y))
    t.refused("cat across maps", lambda: ME.cat(x, y))
    t.refused("+ across managers", lambda: x + stranger)


def case_union(t):
    x = t.sparse()
    t.by_coords(ME.MinkowskiUnion()(x, t.sparse(beside=x), t.sparse(beside=x)))


def case_pruning(t):
    x = t.sparse(stride=2)
    y = ME.MinkowskiPruning()(x, t.mask(x))
    t.by_coords(y)
    t.by_coords(t.conv(3, 2, 3, stride=2)(y))


def case_interpolation(t):
    x, queries = t.sparse(stride=2), t.floats(t.points(low=-7, high=7))
    t.value("between cells", x.features_at_coordinates(queries))
    t.value("on whole numbers", ME.MinkowskiInterpolation()(x, queries.floor()))


def case_field_sparse_and_slice(t):
    field = t.field()
    x = field.sparse()
    t.by_coords(x)
    y = t.conv(3, 2, 3)(x)
    t.in_order(y.slice(field))
    t.in_order(y.cat_slice(field))


def case_field_modes_and_stride(t):
    for mode in "RANDOM_SUBSAMPLE", "UNWEIGHTED_SUM", "MAX_POOL":
        t.by_coords(t.field(quantization_mode=ME.SparseTensorQuantizationMode[mode]).sparse())
    t.by_coords(t.field().sparse(tensor_stride=2))


def case_field_splat(t):
    field = t.field()
    x = field.splat()
    t.by_coords(x)
    t.in_order(x.interpolate(field))


# Convolutions


def conv_case(*kernels, D=3, stride=1, tensor_stride=1, **options):
    def run(t):
        x = t.sparse(D=D, stride=tensor_stride, **({"low": -2, "high": 2} if D == 4 else {}))
        for kernel in kernels:
            y = t.conv(3, 2, kernel, stride=stride, D=D, **options)(x)
            t.same_map(x, y)
            (t.in_order if stride == 1 else t.by_coords)(y)

    return run


case_conv_kernel_1 = conv_case(1, bias=True)
case_conv_odd_kernels = conv_case(3, 5, bias=True)
case_conv_even_and_mixed_kernels = conv_case(2, 4, [3, 1, 2])
case_conv_stride_2 = conv_case(1, 2, 3, stride=2)
case_conv_stride_3 = conv_case(3, stride=3, bias=True)
case_conv_dilated = conv_case(2, 3, dilation=2, tensor_stride=2)
case_conv_2d = conv_case(2, 3, D=2, stride=2, tensor_stride=4)
case_conv_4d = conv_case(3, [3, 3, 3, 1], [5, 5, 5, 1], D=4)
case_conv_4d_spatial_stride = conv_case([2, 2, 2, 1], D=4, stride=[2, 2, 2, 1])


def case_conv_hyper_cross(t):
    for size, dilation in (3, 1), ([5, 3, 1], 2):
        shape = ME.KernelGenerator(size, 1, dilation, region_type=ME.RegionType.HYPER_CROSS, dimension=3)
        t.in_order(t.conv(3, 2, size, kernel_generator=shape)(t.sparse()))


def case_conv_onto_coordinates(t):
    x, conv = t.sparse(), t.conv(3, 2, 3, bias=True)
    y, target = conv(x, t.coords(high=5)), t.sparse(beside=x)
    t.rows(y.C, y.F)  # without tensor_stride, which the real library sets to 0 here
    t.in_order(conv(x, target))
    t.in_order(conv(x, target.coordinate_map_key))


def case_conv_expand_coordinates(t):
    for stride in 1, 2:
        t.by_coords(t.conv(3, 2, 3, stride, expand_coordinates=True)(t.sparse(rows=8)))


def case_conv_channelwise(t):
    t.in_order(t.conv(3, 7, bias=True, kind="ChannelwiseConvolution", D=2)(t.sparse(D=2, rows=40)))
    t.by_coords(t.conv(3, 3, stride=2, kind="ChannelwiseConvolution")(t.sparse()))


def case_transposed_lands_on_encoder(t):
    for down, up, stride, D in (2, 2, 2, 3), (3, 3, 2, 3), (2, 3, 2, 2), ([2, 2, 2, 1],) * 3 + (4,):
        x = t.sparse(D=D, stride=2)
        coarse = t.conv(3, 4, down, stride, D=D)(x)
        t.in_order(ME.cat(t.conv(4, 2, up, stride, bias=True, kind="ConvolutionTranspose", D=D)(coarse), x))


def case_transposed_elsewhere(t):
    t.in_order(t.conv(3, 2, 3, dilation=2, kind="ConvolutionTranspose")(t.sparse()))
    up, x = t.conv(3, 2, 2, 2, kind="ConvolutionTranspose"), t.sparse(rows=20, stride=2, low=-2, high=2)
    t.by_coords(up(x))  # no finer map yet
    t.in_order(up(x, t.sparse(beside=x)))


def case_transposed_generative(t):
    coarse = t.conv(3, 3, 2, 2)(t.sparse(rows=10))
    t.by_coords(t.conv(3, 2, 2, 2, bias=True, kind="GenerativeConvolutionTranspose")(coarse))
    t.by_coords(t.conv(3, 2, 3, 2, kind="GenerativeConvolutionTranspose")(coarse))
    t.by_coords(t.conv(3, 2, 2, 2, expand_coordinates=True, kind="ConvolutionTranspose")(coarse))


def case_generate_add_prune(t):
    fine = t.sparse(rows=30, stride=2)
    coarse = t.conv(3, 3, 3, 2)(fine)
    x = fine + t.conv(3, 3, 2, 2, kind="GenerativeConvolutionTranspose")(coarse)
    t.rows(x.C, coarse.features_at_coordinates(x.C.float()), ranking(x.C))
    t.by_coords(t.conv(3, 2, 3)(ME.MinkowskiPruning()(x, t.mask(x))))


# Pooling, normalization and row-wise layers


def pool_case(kind):
    def run(t):
        x, pool = t.sparse(), getattr(ME, kind)
        t.in_order(pool(3, dimension=3)(x))
        for kernel, stride in (2, 2), (3, 2), (3, 3):
            t.by_coords(pool(kernel, stride, dimension=3)(x))

    return run


case_pool_avg = pool_case("MinkowskiAvgPooling")
case_pool_sum = pool_case("MinkowskiSumPooling")
case_pool_max = pool_case("MinkowskiMaxPooling")


def case_pool_transposed(t):
    coarse = ME.MinkowskiAvgPooling(2, 2, dimension=3)(t.sparse())
    for kernel in 2, 3:
        t.in_order(ME.MinkowskiPoolingTranspose(kernel, 2, dimension=3)(coarse))


def case_pool_global(t):
    # The real CPU build mislabels sums and means of three or more batches, and misplaces the
    # gradient of the maximum of one.
    for kind, batches in ("", 2), ("Avg", 1), ("Avg", 2), ("Sum", 2), ("Max", 4):
        t.by_coords(getattr(ME, f"MinkowskiGlobal{kind}Pooling")()(t.sparse(batches=batches)))


def case_broadcast(t):
    x = t.sparse()
    summary = t.layer(ME.MinkowskiLinear(3, 3))(ME.MinkowskiGlobalAvgPooling()(x))
    for kind in "", "Addition", "Multiplication", "Concatenation":
        t.in_order(getattr(ME, "MinkowskiBroadcast" + kind)()(x, summary))


def case_batch_norm(t):
    norm = t.layer(ME.MinkowskiBatchNorm(3, momentum=0.3))
    t.in_order(norm(t.sparse()))
    t.value("running statistics", torch.stack([norm.bn.running_mean, norm.bn.running_var]))
    t.in_order(norm.eval()(t.sparse()))


def case_instance_norm(t):
    x, norm = t.sparse(batches=3), t.layer(ME.MinkowskiInstanceNorm(3))
    t.in_order(norm(x))
    t.in_order(norm(x * torch.full_like(x.F, 1e-4)))  # small enough for epsilon to show


def case_activations(t):
    x, functional = t.sparse(rows=30), ME.MinkowskiFunctional
    for kind in "ReLU", "LeakyReLU", "PReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Tanh", "Dropout":
        t.in_order(t.layer(getattr(ME, "Minkowski" + kind)()).eval()(x))
    for y in functional.relu(x), functional.leaky_relu(x, 0.2), functional.softmax(x, dim=1):
        t.in_order(y)


# Utilities


def case_quantize(t):
    points, colors = t.points()[:, 1:], t.rng.random((120, 2))
    maps = dict(return_index=True, return_inverse=True)
    for wrap, size in (np.asarray, 1.5), (torch.from_numpy, [1, 2, 4]):
        parts = ME.utils.sparse_quantize(wrap(points), wrap(colors), quantization_size=size, **maps)
        for label, part in zip(["cells", "features", "index", "inverse"], parts):
            t.value(label, part)
    t.value("cells alone", ME.utils.sparse_quantize(points))
    t.value("maps alone", torch.cat(ME.utils.sparse_quantize(points, return_maps_only=True, **maps)))


def case_quantize_labels(t):
    cells = t.coords(batches=1)[:, 1:].cpu().numpy()
    cells = np.concatenate([cells, cells[::2]])  # repeats last, or the real library voids wrong rows
    labels = t.rng.integers(0, 2, len(cells)).astype(np.int32)
    parts = ME.utils.sparse_quantize(cells, labels=labels, ignore_label=255, return_index=True)
    for label, part in zip(["cells", "labels", "index"], parts):
        t.value(label, part)


def case_collate(t):
    clouds = [t.points(rows)[:, 1:] for rows in (5, 9, 2)]
    colors, labels = [t.rng.random((len(c), 2)) for c in clouds], [np.arange(len(c)) for c in clouds]
    t.value("floored", ME.utils.batched_coordinates(clouds))
    t.value("real", ME.utils.batched_coordinates(clouds, dtype=torch.float32))
    for part in ME.utils.sparse_collate(clouds, colors, labels):
        t.value("sparse_collate", part)
    for part in ME.utils.batch_sparse_collate(list(zip(clouds, colors))):
        t.value("batch_sparse_collate", part)


# Networks


def case_parameter_names_and_shapes(t):
    from MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck

    kinds = (
        ME.MinkowskiConvolution,
        ME.MinkowskiConvolutionTranspose,
        ME.MinkowskiGenerativeConvolutionTranspose,
    )
    modules = [
        kind(2, 5, k, s, bias=True, dimension=3) for kind in kinds for k, s in [(1, 1), (1, 2), (3, 2)]
    ]
    modules += [ME.MinkowskiChannelwiseConvolution(4, 3, bias=True, dimension=2), ME.MinkowskiLinear(2, 5)]
    modules += [ME.MinkowskiBatchNorm(4), ME.MinkowskiSyncBatchNorm(4), ME.MinkowskiInstanceNorm(4)]
    modules += [ME.MinkowskiPReLU(), BasicBlock(2, 2, dimension=3), Bottleneck(8, 2, dimension=3)]
    for module in modules:
        t.value(type(module).__name__, sorted(f"{k} {list(v.shape)}" for k, v in module.state_dict().items()))


def case_resnet_blocks(t):
    from MinkowskiEngine.modules.resnet_block import BasicBlock, Bottleneck

    x = t.layer(BasicBlock(4, 4, dilation=2, dimension=3))(t.sparse(4))
    t.in_order(x)
    shortcut = ME.MinkowskiConvolution(4, 8, 1, stride=2, dimension=3)
    t.by_coords(t.layer(Bottleneck(4, 2, stride=2, downsample=shortcut, dimension=3))(x))


def case_unet(t):
    def stage(*args, **options):
        return torch.nn.Sequential(
            t.conv(*args, **options), t.layer(ME.MinkowskiBatchNorm(args[1])), ME.MinkowskiReLU(inplace=True)
        )

    full = stage(3, 4, 3)(t.sparse(rows=250, low=-5, high=5))
    half = stage(4, 5, 2, 2)(full)
    x = stage(5, 6, 3, 2)(half)
    x = ME.cat(stage(6, 3, 3, 2, kind="ConvolutionTranspose")(x), half)
    x = ME.cat(stage(8, 3, 2, 2, kind="ConvolutionTranspose")(x), full)
    t.in_order(t.conv(7, 2, 1, bias=True)(x))


CASES = {name[5:]: case for name, case in globals().items() if name.startswith("case_")}


def run_case(name, seed, device):
    trial = Trial(name, seed, device)
    CASES[name](trial)
    return trial.finish()


def difference(got, wanted):
    """The first way in which one case's results depart from the record, or None."""
    if sorted(got) != sorted(wanted):
        return f"results and record do not pair up, from '{min(set(got) ^ set(wanted))}' on"
    for label, ours in got.items():
        theirs = wanted[label]
        if (ours.shape, ours.dtype.kind) != (theirs.shape, theirs.dtype.kind):
            return f"{label} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
        if theirs.dtype.kind == "f":
            error = np.abs(ours - theirs).max(initial=0) / np.abs(theirs).max(initial=1)
            if not error <= TOLERANCE:
                return f"{label} is off by {error:.2g}"
        elif (ours != theirs).any():
            return f"{label} differs in {(ours != theirs).sum()} of {theirs.size} places"


def record(path, seed, device):
    arrays = {f"{name}/{k}": v for name in CASES for k, v in run_case(name, seed, device).items()}
    np.savez_compressed(path, seed=seed, **arrays)
    print(f"{len(CASES)} cases recorded with seed {seed}")


def check(path, device):
    stored, held = dict(np.load(path)), 0
    for name in CASES:
        wanted = {k.partition("/")[2]: v for k, v in stored.items() if k.startswith(name + "/")}
        try:
            problem = difference(run_case(name, int(stored["seed"]), device), wanted)
        except Exception as error:
            problem = " ".join(f"raised {type(error).__name__}: {error}".split())
        held += not problem
        if problem:
            print(f"{name}: {problem}", flush=True)
    print(f"{held} of {len(CASES)} cases hold")
    return int(held < len(CASES))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=["record", "check"])
    parser.add_argument("file")
    parser.add_argument("--seed", type=int, default=1, help="for record; check reads it from the file")
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    sys.exit(
        check(args.file, args.device) if args.action == "check" else record(args.file, args.seed, args.device)
    )
