"""What torch and sparsefold do with a whole model, through each front but spconv's."""

import copy
import gc
import io
import weakref

import pytest
import torch
from torch import nn
from torch.utils import _pytree as pytree
from torch.utils.checkpoint import checkpoint

import sparsefold.minkowski as ME
import sparsefold.torchsparse as ts
from fronts import NETWORKS, Minkowski, TorchSparse, features_of, scan
from sparsefold._native import Model, Network
from sparsefold._torch import strays


@pytest.fixture(params=NETWORKS, ids=lambda network: network.__name__)
def model(request, device):
    return request.param().to(device)


def close(found, expected, tolerance=1e-4):
    torch.testing.assert_close(
        found, expected, atol=tolerance * expected.abs().max().item(), rtol=0, check_dtype=False
    )


def step(model, call, data):
    """The output's features and the parameters' gradients."""
    output = features_of(call(*model.input(*data)))
    return [output, *torch.autograd.grad(output.float().sin().sum(), [*model.parameters()])]


def assert_same_step(model, call, data):
    expected = step(model, model, data)
    for found, wanted in zip(step(model, call, data), expected):
        torch.testing.assert_close(found, wanted, atol=1e-3, rtol=1e-3)


def test_float64_and_autocast_agree_with_float32(model, device):
    features, coords = scan(device)
    single = step(model, model, (features, coords))
    with torch.autocast(device, torch.float16):
        narrow = step(model, model, (features, coords))
    assert narrow[0].dtype == torch.float16
    close(narrow[0], single[0], 2e-2)
    for found, expected in zip(step(model.double(), model, (features.double(), coords)), single):
        torch.testing.assert_close(found.float(), expected, atol=1e-3, rtol=1e-3)


def test_checkpointing(model, device):
    assert_same_step(model, lambda *input: checkpoint(model, *input, use_reentrant=False), scan(device))


def test_pickling_and_copying(model, device, no_grad):
    input, file = model.input(*scan(device)), io.BytesIO()
    expected = features_of(model(*input))
    torch.save((model, input), file)
    for other, given in (
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        copy.deepcopy((model, input)),
    ):
        assert torch.equal(features_of(other(*given)), expected)


def test_no_rows(model, device):
    features, coords = scan(device)
    assert step(model.eval(), model, (features[:0], coords[:0]))[0].shape == (0, 3)


def test_sites_are_freed_without_the_collector(model, device, no_grad):
    from sparsefold._torch.levels import Level

    gc.collect()
    gc.disable()
    try:
        known = {id(thing) for thing in gc.get_objects() if type(thing) is Level}
        output = model(*model.input(*scan(device)))
        made = [
            weakref.ref(thing)
            for thing in gc.get_objects()
            if type(thing) is Level and id(thing) not in known
        ]
        del output
        assert not any(level() for level in made)
    finally:
        gc.enable()


def test_compile_takes_a_training_step_whole_for_any_scan(model, device):
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    assert_same_step(model, compiled, scan(device))
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert_same_step(model, compiled, scan(device, 200))


def test_optimize_makes_one_native_call(model, device, no_grad, monkeypatch):
    monkeypatch.setattr(strays, "_warned", set())
    fast = ME.optimize(model.eval())
    for rows in (300, 200, 320, 0):
        features, coords = (part[:rows] for part in scan(device, max(rows, 9)))
        found, expected = fast(*model.input(features, coords)), model(*model.input(features, coords))
        torch.testing.assert_close(features_of(found), features_of(expected), atol=1e-3, rtol=1e-3)
        assert torch.is_tensor(found) or torch.equal(found.C, expected.C)
    assert (fast.report.native, fast.report.splits, len(fast._accelerator.traces)) == ({"": []}, {}, 1)
    assert not strays._warned


def test_an_exported_file_takes_other_scans(model, device, no_grad, tmp_path):
    ME.export(model.eval(), model.input(*scan(device)), tmp_path / "model")
    data = scan(device, 150)
    input = model.input(*data)
    features, coords = input if len(input) == 2 else data
    network = Network(Model.load(str(tmp_path / "model")), features)
    [(found, _, _)], _ = network.run(features, coords, [2, 12, 12, 12])
    close(found, features_of(model(*input)))


@pytest.mark.parametrize("network", [Minkowski, TorchSparse])
def test_a_tensor_is_a_pytree_that_keeps_its_maps(network, device, no_grad):
    model = network().to(device).eval()
    x = model.stem(*model.input(*scan(device)))
    coarse = model.body(x)
    leaves, structure = pytree.tree_flatten(coarse)
    assert leaves[0] is coarse.F
    assert torch.equal(model.up(pytree.tree_unflatten(leaves, structure)).C, x.C)
    assert torch.equal(pytree.tree_map_only(torch.Tensor, torch.clone, coarse).C, coarse.C)
    exported = torch.export.export(model, model.input(x.F[:, :4].clone(), x.C), strict=False).module()
    close(exported(*model.input(x.F[:, :4].clone(), x.C)).F, model(*model.input(x.F[:, :4].clone(), x.C)).F)


def test_the_maps_of_an_optimised_encoder_serve_an_eager_decoder(device, no_grad):
    for model in (Minkowski().to(device).eval(), TorchSparse().to(device).eval()):
        encoder, data = nn.Sequential(model.stem, model.body).eval(), scan(device)
        fast = ME.optimize(encoder)
        found, expected = fast(*model.input(*data)), encoder(*model.input(*data))
        assert (fast.report.splits, torch.equal(found.C, expected.C)) == ({}, True)
        close(model.up(found).F, model.up(expected).F)


class Decoder(nn.Module):
    """It makes its own tensor of rows that repeat, and then generates, adds and prunes."""

    def __init__(self):
        super().__init__()
        self.down = ME.MinkowskiMaxPooling(3, 2, dimension=3)
        self.up = ME.MinkowskiGenerativeConvolutionTranspose(4, 4, 2, 2, dimension=3)
        self.score = ME.MinkowskiLinear(4, 1)
        self.last = ME.MinkowskiChannelwiseConvolution(4, 3, dimension=3)
        self.prune = ME.MinkowskiPruning()

    def forward(self, features, coords):
        x = ME.SparseTensor(features, coords)
        x = x + self.up(self.down(x))
        return self.last(self.prune(x, self.score(x).F[:, 0] > 0))


def test_optimize_follows_unions_and_pruning(device, no_grad):
    model = Decoder().to(device).eval()
    fast = ME.optimize(model)
    for rows in (200, 150):
        features, coords = (part.repeat(2, 1) for part in scan(device, rows))
        found, expected = fast(features, coords), model(features, coords)
        assert torch.equal(found.C, expected.C)
        close(found.F, expected.F)
    assert (fast.report.in_pytorch, fast.report.splits) == ({}, {})


def test_points_and_voxels_under_compile(device):
    def round_trip(features, points):
        field = ME.TensorField(features, points)
        voxels = field.sparse(2)
        weights = ts.nn.functional.calc_ti_weights(points[:, 1:], points.new_zeros(len(points), 8))
        return voxels.slice(field).F + field.splat().features_at_coordinates(points) * weights[:, :1]

    features, coords = scan(device)
    points = coords + torch.nn.functional.pad(torch.rand(len(coords), 3, device=device), (1, 0))
    results = []
    for call in (round_trip, torch.compile(round_trip, backend="aot_eager", fullgraph=True)):
        output = call(features.requires_grad_(), points)
        results.append((output, *torch.autograd.grad(output.square().sum(), features)))
    torch.testing.assert_close(*results)


def test_distributed_data_parallel_finds_the_output(model, device, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        data, wrapped = scan(device), nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)
        expected = step(model, model, data)[1:]
        for _ in range(2):
            model.zero_grad()
            features_of(wrapped(*model.input(*data))).sin().sum().backward()
        torch.testing.assert_close([parameter.grad for parameter in model.parameters()], expected)
    finally:
        torch.distributed.destroy_process_group()
