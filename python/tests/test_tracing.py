"""torch.compile and FX."""

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import sparsefold.pytorch as sp
from samples import TOLERANCE, assert_near, assert_same, hourglass, scatter, step, submanifold_stack
from sparsefold.pytorch import _compile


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


def test_a_strided_layer_runs_between_graphs(device):
    model = sp.SparseSequential(
        sp.SubMConv3d(16, 16, 3, bias=False), nn.BatchNorm1d(16), nn.ReLU(), sp.SparseConv3d(16, 32, 3, 2, 1)
    ).to(device)
    counts = graphs_after_each_input(model, [scatter(device, rows) for rows in (10, 11, 500, 77)])
    assert 0 < counts[1] == counts[-1]


def test_keys_cross_the_borders_of_graphs(device):
    model, x = hourglass(device), scatter(device)
    first, last = (torch.compile(model[at], backend="aot_eager", fullgraph=True) for at in (0, 7))
    middle = sp.SparseSequential(*list(model)[1:7])
    expected = step(model, x)
    assert_near(step(model, x, lambda x: model[8](model[7](middle(first(x))))), expected)
    assert_near(step(model, x, lambda x: model[8](last(middle(model[0](x))))), expected)


def test_a_compiled_step_builds_each_keyed_rulebook_once(monkeypatch):
    built, sites_of = [], _compile.Sites.of
    monkeypatch.setattr(
        _compile, "Sites", type("Spy", (), {"of": lambda *a: built.append(a) or sites_of(*a)})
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
