"""Side streams, graph capture and a second GPU: on hardware, and on a stand-in that the CPU plays."""

import pytest
import torch

import sparsefold
import sparsefold.pytorch as sp
from samples import assert_near, assert_same, hourglass, scatter, step, submanifold_stack
from sparsefold._native import Place
from sparsefold._torch import places


def hold_up():
    """Keeps the current stream busy, so that work which strays from it runs too early."""
    torch.cuda._sleep(200_000_000)


def test_work_stays_on_a_side_stream(gpu):
    model, x = hourglass(gpu), scatter(gpu)
    expected, side = step(model, x), torch.cuda.Stream()
    features, indices = torch.zeros_like(x.features), torch.zeros_like(x.indices)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        hold_up()
        features.copy_(x.features.detach())
        got = step(
            model, sp.SparseConvTensor(features.requires_grad_(), indices.copy_(x.indices), [8] * 3, 2)
        )
    side.synchronize()
    assert_near(got, expected)


def test_two_streams_share_a_key_without_waiting_for_each_other(gpu):
    model, x = hourglass(gpu).eval(), scatter(gpu)
    decoder = sp.SparseSequential(*list(model)[6:8])
    with torch.no_grad():
        expected = model(x).features
        coarse = sp.SparseSequential(*list(model)[:6])(x)
        torch.cuda.synchronize()
        # The tables that the first branch builds are not there yet when the second one runs.
        with torch.cuda.stream(torch.cuda.Stream()):
            hold_up()
            late = decoder(coarse)
        with torch.cuda.stream(torch.cuda.Stream()):
            early = decoder(coarse)
        torch.cuda.synchronize()
        assert_near([model[8](late).features, model[8](early).features], [expected] * 2)


def captured(work):
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        work()
    with torch.cuda.graph(graph, stream=side):
        return graph, work()


@pytest.mark.parametrize("training", [False, True])
def test_a_captured_graph_follows_new_features_and_indices(gpu, training):
    model, x = submanifold_stack(gpu).train(training), scatter(gpu)
    work = (lambda x: step(model, x)) if training else torch.no_grad()(lambda x: [model(x).features])
    graph, got = captured(lambda: work(x))
    for _ in range(3):
        other = scatter(gpu)
        x.features.detach().copy_(other.features.detach())
        x.indices.copy_(other.indices)
        graph.replay()
        assert_near(got, work(other))


@torch.no_grad()
def test_a_key_from_before_the_capture_serves_inside_and_after_it(gpu):
    layer = sp.SubMConv3d(16, 16, 3, indice_key="fine").to(gpu)
    x = layer(scatter(gpu))
    expected = layer(x).features
    graph, got = captured(lambda: layer(x).features)
    assert_same(layer(x).features, expected)
    graph.replay()
    assert_near(got, expected)


@torch.no_grad()
def test_an_optimised_model_may_be_deleted_while_a_side_stream_runs_it(gpu):
    model, x, side = submanifold_stack(gpu).eval(), scatter(gpu), torch.cuda.Stream()
    fast, expected = sp.optimize(model), model(x).features
    fast(x)
    torch.cuda.synchronize()
    # Nothing waits for the device in a run of the network alone that is not replayed.
    network = fast._accelerator.traces[0].program.built.networks[0]
    with torch.cuda.stream(side), sparsefold.policy(deterministic=True):
        network.run(*x._parts())
        hold_up()
        [(found, *_)], _ = network.run(*x._parts())
    del fast, network
    litter = [torch.full([size], torch.nan, device=gpu) for size in (16, 256, 6912) for _ in range(50)]
    side.synchronize()
    assert_near(found, expected)
    del litter


@torch.no_grad()
def test_an_optimised_model_can_be_captured_after_an_eager_call(gpu):
    model, x = submanifold_stack(gpu).eval(), scatter(gpu)
    fast, calls = sp.optimize(model), []

    def work():
        calls.append(fast(x).features)
        if len(calls) == 1:
            model(x)
        return calls[-1]

    graph, found = captured(work)
    model[3].weight.mul_(2)
    graph.replay()
    assert_near(found, model(x).features)


@torch.no_grad()
def test_replay_resumes_after_a_refused_allocation(gpu, monkeypatch):
    device, allocations, is_refusing = torch.device(gpu, 0), [], False

    def empty(*layout):
        if is_refusing:
            raise torch.cuda.OutOfMemoryError("refused")
        allocations.append(layout)
        return places._allocator(device)(*layout)

    def count(x):
        allocations.clear()
        fast(x)
        return len(allocations)

    monkeypatch.setitem(
        places.PLACES, device, Place(places._own_name(device), device, empty, places.Streams(device), None)
    )
    fast, small, large = sp.optimize(hourglass(gpu).eval()), scatter(gpu), scatter(gpu, 900)
    replayed = [count(small) for _ in range(3)][-1]
    assert count(large) > replayed
    is_refusing = True
    with pytest.raises(torch.cuda.OutOfMemoryError):
        fast(large)
    is_refusing = False
    assert [count(large) for _ in range(2)][-1] == replayed


@torch.no_grad()
def test_the_memory_for_one_huge_scan_is_given_back(gpu):
    fast = sp.optimize(hourglass(gpu).eval())
    small, huge = (scatter(gpu, rows, shape=[64] * 3) for rows in (1000, 400_000))
    held = []
    for scans in ([small] * 3, [huge] * 3, [small] * 5):
        for x in scans:
            fast(x)
        held.append(torch.cuda.memory_allocated())
    assert held[1] - held[0] > 50 << 20
    assert held[2] - held[0] < 1 << 20


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_the_second_gpu():
    model, x = hourglass("cpu"), scatter("cpu")
    expected = step(model, x)
    moved = sp.SparseConvTensor(x.features.to("cuda:1"), x.indices.to("cuda:1"), [8] * 3, 2)
    with torch.cuda.device(0):
        got = step(model.to("cuda:1"), moved)
        assert torch.cuda.current_device() == 0
    assert {tensor.device for tensor in got} == {torch.device("cuda:1")}
    assert_near(got, expected, 1e-4)


@pytest.mark.parametrize(("hip", "name"), [(None, "cuda:1"), ("6.2", "hip:1")])
def test_a_stand_in_second_gpu_gets_its_own_stream_and_memory(monkeypatch, hip, name):
    second = torch.device("cuda", 1)
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda index: 100 + index, raising=False)
    monkeypatch.setattr(torch, "empty_strided", lambda *_, dtype, device: device)
    monkeypatch.setattr(places, "Place", lambda *parts: parts)
    opened, _, empty, streams, _ = places._Places()[second]
    assert (opened, empty((1,), (1,), torch.int32), streams.current()) == (name, second, 101)


class StandInStreams:
    def __init__(self):
        self.stream, self.capturing, self.recorded = 1, False, []

    def current(self):
        return self.stream

    def is_capturing(self):
        return self.capturing

    def record(self, tensor):
        self.recorded.append((self.stream, tensor.tolist()))


@pytest.fixture
def streams(monkeypatch):
    streams, cpu = StandInStreams(), torch.device("cpu")
    monkeypatch.setitem(places.PLACES, cpu, Place("cpu", cpu, places._allocator(cpu), streams, None))
    return streams


def test_each_stream_and_capture_builds_its_own_tables(streams):
    layer = sp.SubMConv3d(16, 16, 3, indice_key="fine")
    x = layer(scatter("cpu"))
    expected = layer(x).features

    def builds(stream, capturing=False):
        """Whether a call takes the coords to another stream, as it does to build tables there."""
        streams.stream, streams.capturing, streams.recorded = stream, capturing, []
        assert_same(layer(x).features, expected)
        assert streams.recorded in ([], [(stream, x.indices.tolist())])
        return bool(streams.recorded)

    assert [builds(1), builds(2), builds(2), builds(1)] == [False, True, False, False]
    assert [builds(1, capturing=True), builds(1, capturing=True), builds(1)] == [True, True, False]


def test_a_model_may_change_stream_at_every_layer(streams):
    model, x = hourglass("cpu"), scatter("cpu")
    # Layers that have hooks are not fused, and so round differently.
    for layer in model:
        layer.register_forward_hook(lambda *_: setattr(streams, "stream", streams.stream + stride))
    stride = 0
    expected = step(model, x)
    stride = 1
    assert_same(step(model, x), expected)
