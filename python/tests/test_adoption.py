"""A block's own plain batch norms run as native operations, and nothing but the rounding shows it."""

import contextlib
import copy
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch._dynamo.testing import CompileCounter
from torch.nn.utils import parametrize, prune
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import sparsefold.pytorch as sp
from backbones import BACKBONES, scan, trained
from samples import assert_near, assert_same, torch_operations
from sparsefold import constants
from sparsefold._torch import adoption

pytestmark = pytest.mark.skipif(sp.SparseModule._compiled_call_impl is None, reason="needs a newer torch")


@pytest.fixture(autouse=True)
def _on_the_cpu_too(request, monkeypatch):
    if "cuda" not in request.node.name:
        monkeypatch.setattr(adoption, "_ON_CPU", True)


class Block(sp.SparseModule):
    """A norm, and a `forward` that is given as a function of the norm and the features."""

    def __init__(self, function=nn.Module.__call__, **options):
        super().__init__()
        self.norm, self.function = nn.BatchNorm1d(12, **options), function
        for tensor in self.norm.state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)

    def forward(self, features):
        return self.function(self.norm, features)


@contextlib.contextmanager
def by_torch():
    constants.FUSE_BATCH_NORM = False
    try:
        yield
    finally:
        constants.FUSE_BATCH_NORM = True


def outcome(block, features):
    """The output, any gradients and the norm's state, and whether torch computed the norm."""
    features = features.clone().requires_grad_()
    with torch.set_grad_enabled(block.training), torch_operations() as called:
        output = block(features)
    if block.training:
        output.float().sin().sum().backward()
    gradients = [tensor.grad for tensor in (features, *block.parameters()) if block.training]
    return [output, *gradients, *block.norm.state_dict().values()], "aten::batch_norm" in called


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("options", [{"momentum": 0.3, "eps": 0.1}, {"affine": False}])
def test_it_has_torchs_results_and_they_may_be_edited(device, training, dtype, options):
    block = Block(lambda norm, features: norm(features).add_(features).relu_(), **options)
    block, features = block.to(device).train(training), torch.randn(50, 12).to(device, dtype)
    with by_torch():
        expected, was_torch = outcome(copy.deepcopy(block), features)
    found, is_torch = outcome(block, features)
    assert (was_torch, is_torch) == (True, False)
    assert [tensor.dtype for tensor in found] == [tensor.dtype for tensor in expected]
    assert_near(found, expected, 5e-3 if dtype == torch.float16 else 1e-4)


@pytest.mark.parametrize("name", ["centerpoint", "unet"])
def test_a_backbone_leaves_no_norm_to_torch(device, name, no_grad):
    model, x = trained(BACKBONES[name]().to(device)), scan(device)
    with torch_operations() as called:
        found = model(x).features
    with by_torch():
        assert_near(found, model(x).features, 1e-4)
    assert "aten::batch_norm" not in called


def test_the_cpu_keeps_torchs_norm(monkeypatch):
    monkeypatch.undo()
    assert outcome(Block(), torch.randn(50, 12))[1]


class Odd(torch.Tensor):
    pass


def calling(function):
    return lambda block: setattr(block, "function", function)


def under(context):
    def function(norm, features):
        with context():
            return norm(features)

    return calling(function)


TORCHS_OWN = {
    "a hook": lambda block: block.norm.register_forward_hook(lambda _, __, output: -output),
    "a backward hook": lambda block: block.norm.register_full_backward_hook(lambda _, given, __: given),
    "a global hook": under(lambda: nn.modules.module.register_module_forward_hook(lambda *call: -call[2])),
    "a subclass": lambda block: setattr(block.norm, "__class__", sp.SparseBatchNorm),
    "pruning": lambda block: prune.l1_unstructured(block.norm, "weight", 0.5),
    "a parametrisation": lambda block: parametrize.register_parametrization(block.norm, "bias", nn.Tanh()),
    "a subclass of tensors": lambda block: setattr(
        block.norm, "running_var", torch.ones(12).as_subclass(Odd)
    ),
    "a function mode": under(lambda: torch.device("cpu")),
    "a dispatch mode": under(lambda: FlopCounterMode(display=False)),
    "a keyword": calling(lambda norm, features: norm(input=features)),
    "three dimensions": calling(lambda norm, features: norm(features.view(5, 12, 10))),
    "columns first": calling(lambda norm, features: norm(features.view(12, 50).T)),
    "float64": lambda block: calling(lambda norm, features: norm(features.double()))(block.double()),
    "a checkpoint or gradients": calling(
        torch.enable_grad()(lambda norm, features: checkpoint(norm, features, use_reentrant=False))
    ),
}


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", TORCHS_OWN)
def test_torch_computes_whatever_is_in_doubt(name, training):
    def run():
        torch.manual_seed(0)
        block = Block().train(training)
        TORCHS_OWN[name](block)
        return outcome(block, torch.randn(50, 12))

    found, is_torch = run()
    with by_torch():
        assert_same(found, run()[0])
    assert is_torch


@pytest.mark.parametrize("patched", [(nn.BatchNorm1d, "forward"), (nn.functional, "batch_norm")])
def test_a_patch_of_torch_takes_effect(patched, monkeypatch):
    monkeypatch.setattr(*patched, lambda *_: "patched")
    assert Block(lambda norm, features: norm(features))(torch.randn(50, 12)) == "patched"


@pytest.mark.parametrize("training", [False, True])
def test_errors_are_torchs_and_leave_nothing_behind(training, no_grad):
    block = Block().train(training)
    before, batches = {**vars(block.norm)}, int(block.norm.num_batches_tracked)
    with pytest.raises(RuntimeError, match="running_mean should contain 5 elements"):
        block(torch.randn(50, 5))
    assert vars(block.norm) == before
    assert block.norm.num_batches_tracked == batches + training


def test_copies_that_are_made_during_a_call_are_plain_norms():
    copies = Block(lambda norm, _: [copy.deepcopy(norm), pickle.loads(pickle.dumps(norm))])(None)
    assert [(type(norm), vars(norm).keys()) for norm in copies] == [
        (nn.BatchNorm1d, vars(Block().norm).keys())
    ] * 2


def test_a_norm_keeps_its_own_compiled_call():
    block = Block()
    block.norm._compiled_call_impl = compiled = torch.neg
    assert_same(block(torch.ones(2, 12)), -torch.ones(2, 12))
    assert block.norm._compiled_call_impl is compiled


def test_a_thread_that_leaves_takes_nothing_from_one_that_stays():
    entered, left = threading.Event(), threading.Event()

    def stay(norm, features):
        entered.set()
        assert left.wait(60)
        return norm(features)

    def leave(norm, _):
        future = pool.submit(staying, torch.randn(50, 12))
        assert entered.wait(60)
        return future

    staying, leaving = Block(stay), Block(leave)
    leaving.norm = staying.norm
    with ThreadPoolExecutor(1) as pool:
        future = leaving(None)
        left.set()
    assert future.result().grad_fn.name() == "_BatchNormBackward"
    assert "_compiled_call_impl" not in vars(staying.norm)


def test_an_optimised_model_ignores_a_call_of_the_original(no_grad):
    class Model(sp.SparseModule):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = sp.SubMConv3d(4, 8, 3), nn.BatchNorm1d(8)

        def forward(self, x):
            return x() if callable(x) else self.norm(self.conv(x).features)

    model, x = Model().eval(), scan()
    fast = sp.optimize(model)
    expected, traces = fast(x), fast._accelerator.traces
    assert_same(model(lambda: fast(x)), expected)
    assert fast._accelerator.traces is traces


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
@pytest.mark.parametrize("is_hooked", [False, True])
def test_compilers_and_tracers_see_torchs_norm(is_hooked):
    torch._dynamo.reset()
    features, counter = torch.randn(50, 12), CompileCounter()
    block = Block(lambda norm, features: norm(features))
    if is_hooked:
        block.register_forward_hook(lambda *_: None)
    model = nn.Sequential(block)
    with by_torch():
        expected = model(features)
    for whole in block, model:
        assert_same(torch.compile(whole, backend=counter, fullgraph=True)(features), expected)
    assert counter.frame_count == 2
    if hasattr(torch.jit, "trace"):
        assert_same(torch.jit.trace(model, features)(features), expected)
    assert [node.target for node in torch.fx.symbolic_trace(model).graph.nodes][1] == "0.norm"
