"""Tensors that lie on one device while another computes."""

import copy
import multiprocessing

import pytest
import torch

import sparsefold
import sparsefold.pytorch as sp
from samples import TESTS, assert_near, assert_same, hourglass, output_of, scatter, step
from sparsefold import _native


def run_on_foreign_device(*arguments):
    """A process keeps such a device for good, so these tests get one of their own."""
    command = "-m", "pytest", "-q", "-p", "no:cacheprovider", TESTS / "on_foreign.py", *arguments
    assert "skipped" not in output_of(*command, SPARSEFOLD_FOREIGN_TESTS="1", SPARSEFOLD_DEVICE="")


def test_a_foreign_device_is_served_by_the_cpu():
    run_on_foreign_device("-k", "not opencl")


def test_a_foreign_device_is_served_by_opencl(opencl):
    run_on_foreign_device("-k", "opencl")


def test_training_on_opencl(device, opencl):
    model, x = hourglass(device), scatter(device)
    twin = copy.deepcopy(model)
    for _ in range(2):
        with sparsefold.policy(device=opencl):
            found = step(model, x)
        assert {tensor.device for tensor in found} == {x.features.device}
        assert_near(found, step(twin, x))
        # torch counts no such write, and the kept weights must follow it all the same.
        for parameter in (*model.parameters(), *twin.parameters()):
            parameter.data.mul_(-0.5)
    assert_near([*model.buffers()][:2], [*twin.buffers()][:2])


def test_an_optimised_model_trains_on_opencl_and_moves_its_statistics(opencl):
    model, x = hourglass("cpu"), scatter("cpu")
    twin, fast = copy.deepcopy(model), sp.optimize(model)
    for device in (None, opencl):
        with sparsefold.policy(device=device):
            assert_near(step(fast, x), step(twin, x), 1e-4)
        assert_near([*model.buffers()][:2], [*twin.buffers()][:2])


def test_the_policy_decides_where_opencl_computes(opencl):
    """OpenCL has no BLAS, and the error for asking names the device that was asked."""
    layer, x = sp.SubMConv3d(16, 16, 3), scatter("cpu")
    expected = step(layer, x)
    with sparsefold.policy(device=opencl, solvers="blas"), pytest.raises(ValueError, match=opencl):
        layer(x)
    with sparsefold.policy(device=opencl):
        output = layer(x).features
        with sparsefold.policy(device=None):
            assert_same(step(layer, x), expected)
    # The backward pass follows the forward pass, wherever it is called.
    with sparsefold.policy(solvers="blas"), pytest.raises(ValueError, match=opencl):
        output.sum().backward()
    assert_same(step(layer, x), expected)


def test_sites_of_opencl_and_of_the_cpu_meet(opencl):
    indices = scatter("cpu").indices
    here = _native.Sites.of(indices, [8] * 3, 2, None)
    with sparsefold.policy(device=opencl):
        there = _native.Sites.of(indices.flip(0), [8] * 3, 2, None)
    for first, second in ((here, there), (there, here)):
        assert first.locate(second).tolist() == [*range(len(indices))][::-1]


def test_no_rows_on_opencl(opencl):
    with sparsefold.policy(device=opencl):
        output, *gradients = step(hourglass("cpu").eval(), scatter("cpu", rows=0))
    assert output.shape == (0, 16)
    assert not any(gradient.any() for gradient in gradients)


def test_a_forked_worker_leaves_opencl_alone(opencl):
    layer, x = sp.SubMConv3d(16, 16, 3).requires_grad_(False), scatter("cpu")
    expected = layer(x).features.tolist()

    def work():
        torch.set_num_threads(1)
        assert layer(x).features.tolist() == expected

    with sparsefold.policy(device=opencl):
        layer(x)
        worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
        worker.start()
        worker.join(60)
    assert worker.exitcode == 0


def test_a_bad_name_changes_nothing():
    with pytest.raises(ValueError, match='"xpu" is not a device name'), sparsefold.policy(device="xpu"):
        pass
    assert _native.named_device() is None
