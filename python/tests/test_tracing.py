"""torch.compile, torch.export, FX, and the tools that look inside a model's calls."""

import io

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils import _pytree as pytree
from torch.utils.flop_counter import FlopCounterMode

import sparsefold.pytorch as sp
from samples import TOLERANCE, assert_near, assert_same, hourglass, scatter, sparse, step, submanifold_stack
from sparsefold._torch import operators


@pytest.fixture(autouse=True)
def _forget_graphs():
    torch._dynamo.reset()


def graphs_after_each_input(model, inputs, **options):
    counter = CompileCounterWithBackend("aot_eager")
    compiled, counts = torch.compile(model, backend=counter, **options), []
    for x in inputs:
        assert_near(step(model, x, compiled), step(model, x))
        counts.append(counter.frame_count)
    return counts


def test_a_submanifold_stack_is_one_graph_for_all_row_counts(device):
    inputs = [scatter(device, rows) for rows in (10, 11, 500, 77)]
    # torch takes a size for a constant until it has seen two.
    assert graphs_after_each_input(submanifold_stack(device), inputs, fullgraph=True) == [1, 2, 2, 2]


def test_the_grid_may_change_too(device):
    inputs = [scatter(device, 20 * extent, shape=[extent] * 3) for extent in (6, 7, 9, 10)]
    counts = graphs_after_each_input(submanifold_stack(device), inputs, fullgraph=True)
    assert counts[1] == counts[-1]


def test_without_fullgraph_a_strided_layer_runs_between_graphs(device):
    model = sp.SparseSequential(
        sp.SubMConv3d(16, 16, 3, bias=False), nn.BatchNorm1d(16), nn.ReLU(), sp.SparseConv3d(16, 32, 3, 2, 1)
    ).to(device)
    counts = graphs_after_each_input(model, [scatter(device, rows) for rows in (10, 11, 500, 77)])
    assert 0 < counts[1] == counts[-1]


class EveryLayer(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.body = sp.SparseSequential(*list(hourglass(device))[:7])
        self.coarse = sp.SparseSequential(
            sp.SparseMaxPool3d(2),
            nn.BatchNorm1d(16),
            sp.SparseConvTranspose3d(16, 16, 2, 2, groups=2),
            sp.SparseAvgPool3d(2),
        )
        self.most, self.mean = sp.SparseGlobalMaxPool(), sp.SparseGlobalAvgPool()
        self.to(device)

    def forward(self, x):
        y = self.coarse(self.body(x))
        summary = (
            self.most(y) + self.mean(y) + y.dense().square().mean((2, 3, 4)) + y.dense(False).amax((1, 2, 3))
        )
        return y.replace_feature(y.features * summary.mean(0))


@pytest.mark.parametrize("training", [False, True])
def test_every_layer_is_in_one_graph_for_all_scans(device, training):
    inputs = [scatter(device, rows) for rows in (100, 300, 77)]
    model = EveryLayer(device).train(training)
    first, *later = graphs_after_each_input(model, inputs, fullgraph=True, dynamic=True)
    assert later == [first, first]


def test_a_compiled_graph_takes_an_empty_scan(device):
    model = hourglass(device).eval()
    assert torch.compile(model, backend="aot_eager", fullgraph=True)(scatter(device, 0)).features.shape == (
        0,
        16,
    )


@pytest.mark.parametrize("strict", [False, True])
def test_torch_export(device, strict, no_grad):
    model, x, other = EveryLayer(device).eval(), scatter(device, 100), scatter(device, 300)
    rows = {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(
        model, (x,), dynamic_shapes=([rows, rows, [None] * 3, None],), strict=strict
    )
    program.example_inputs, file = None, io.BytesIO()
    torch.export.save(program, file)
    for each in (program, torch.export.load(file)):
        found, expected = each.module()(other), model(other)
        assert_near(found.features, expected.features)
        assert_same(found.indices, expected.indices)
        assert (found.spatial_shape, found.indice_dict) == (expected.spatial_shape, {})


def test_flops_are_those_of_the_pairs_that_exist(device):
    # Two of the rows are neighbours, so five pairs exist. The strided layer reads each row once.
    x = sparse([[0, 0], [0, 1], [0, 5]], [[1, 2]] * 3, [8], device)
    model = sp.SparseSequential(
        sp.SubMConv1d(2, 4, 3), nn.BatchNorm1d(4), sp.SparseConv1d(4, 6, 2, 2, groups=2)
    )
    forward = 2 * (5 * 2 * 4 + 3 * 2 * 6)
    with FlopCounterMode(display=False) as counter:
        model.to(device)(x).features.sum().backward()
    assert counter.get_total_flops() == 3 * forward
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        model.eval()(x)
    assert counter.get_total_flops() == forward


def test_gradients_of_gradients_under_a_dispatch_mode(device):
    model, x = EveryLayer(device), scatter(device)

    def second_order():
        # The counter's own hooks refuse `autograd.grad` of a leaf that a module was given.
        features = x.features * 1
        loss = model(x.replace_feature(features)).features.square().sum()
        (gradient,) = torch.autograd.grad(loss, features, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), [features, model.body[0].weight])

    with FlopCounterMode(display=False):
        found = second_order()
    assert_near(found, second_order(), 1e-4)


def test_a_sparse_tensor_is_a_pytree_that_keeps_its_keys(device):
    layers, x = hourglass(device), scatter(device)
    coarse = sp.SparseSequential(*list(layers)[:6])(x)
    assert pytree.tree_leaves(coarse)[0] is coarse.features
    doubled = pytree.tree_map_only(
        torch.Tensor, lambda leaf: leaf * 2 if leaf.is_floating_point() else leaf, coarse
    )
    assert_same(layers[6](doubled).features, layers[6](coarse + coarse).features)


def test_keys_cross_the_borders_of_graphs(device):
    model, x = hourglass(device), scatter(device)
    first, last = (torch.compile(model[at], backend="aot_eager", fullgraph=True) for at in (0, 7))
    middle = sp.SparseSequential(*list(model)[1:7])
    expected = step(model, x)
    assert_near(step(model, x, lambda x: model[8](model[7](middle(first(x))))), expected)
    assert_near(step(model, x, lambda x: model[8](last(middle(model[0](x))))), expected)


def test_a_compiled_step_builds_each_keyed_rulebook_once(monkeypatch):
    built, sites_of = [], operators.Sites.of
    monkeypatch.setattr(
        operators, "Sites", type("Spy", (), {"of": lambda *a: built.append(a) or sites_of(*a)})
    )
    model = submanifold_stack("cpu")
    step(model, scatter("cpu"), torch.compile(model, backend="aot_eager", fullgraph=True))
    assert len(built) == 1


def test_autocast_in_a_graph(device):
    model, x = sp.SubMConv3d(16, 32, 3).to(device), scatter(device)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with torch.autocast(device, torch.bfloat16):
        got, expected = step(model, x, compiled), step(model, x)
    assert got[0].dtype == torch.bfloat16
    assert_near(got, expected, TOLERANCE[torch.bfloat16])


def test_inductor_with_a_tensor_that_is_made_in_the_graph(device):
    model = sp.SparseSequential(
        sp.SubMConv3d(16, 16, 3, indice_key="fine"),
        nn.ReLU(),
        sp.SubMConv3d(16, 16, 3, groups=2, indice_key="fine"),
    ).to(device)

    @torch.compile(fullgraph=True, dynamic=True)
    def run(features, indices):
        return model(sp.SparseConvTensor(features, indices, [8, 8, 8], 2))

    for x in (scatter(device, 100), scatter(device, 300)):
        assert_near(step(model, x, lambda x: run(x.features, x.indices)), step(model, x))


class Detector(nn.Module):
    def __init__(self, device):
        super().__init__()
        self.body = hourglass(device)
        self.branches = sp.ConcatTable().add(sp.SubMConv3d(16, 16, 3)).add(sp.SparseIdentity())
        self.head = sp.SparseSequential(
            sp.AddTable(),
            sp.SparseBatchNorm(16),
            sp.SparseReLU(),
            sp.SparseMaxPool3d(2),
            sp.ToDense(),
            nn.Flatten(),
        )
        self.join, self.summary = sp.JoinTable(), sp.SparseGlobalAvgPool()
        self.to(device)

    def forward(self, features, indices):
        x = sp.SparseConvTensor(features, indices, [8, 8, 8], 2)
        y = self.body(x)
        y = y.replace_feature(torch.relu(y.features + x.features))
        return self.head(self.branches(y)), self.summary(self.join([x, y]))


def test_fx_traces_a_model_with_sparse_layers_as_leaves(device):
    model = Detector(device)
    traced = torch.fx.symbolic_trace(model)
    called = {node.target for node in traced.graph.nodes if node.op == "call_module"}
    assert {f"body.{position}" for position in range(9)} <= called
    # The graph calls each module on its own. A hook keeps the model from fusing any, so the bits must agree.
    with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
        for x in (scatter(device, 100), scatter(device, 300)):
            assert_same(traced(x.features, x.indices), model(x.features, x.indices))
