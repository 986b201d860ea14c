"""Inputs, models and comparisons that tests share."""

import contextlib
import math
import os
import subprocess
import sys
from pathlib import Path

import torch
from torch import nn

import sparsefold
import sparsefold.pytorch as sp

TESTS = Path(__file__).resolve().parent
SHIM = TESTS.parent / "spconv-shim"
TOLERANCE = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.5e-2}


def sparse(rows, values, shape, device, batch=1):
    """A tensor from lists, whose features take gradients. A flat list of values is one channel."""
    indices = torch.tensor(rows, dtype=torch.int32, device=device).reshape(-1, 1 + len(shape))
    features = torch.tensor(values, dtype=torch.float32, device=device)
    features = features[:, None] if features.ndim == 1 else features
    return sp.SparseConvTensor(features.requires_grad_(), indices, shape, batch)


def scatter(device, rows=150, channels=16, shape=(8, 8, 8), batch=2, dtype=torch.float32):
    """Random features, which take gradients, at distinct cells in a random order."""
    cells = torch.randperm(batch * math.prod(shape))[:rows]
    indices = torch.stack(torch.unravel_index(cells, (batch, *shape)), 1).int().to(device)
    features = torch.randn(len(cells), channels).to(device, dtype)
    return sp.SparseConvTensor(features.requires_grad_(), indices, shape, batch)


def filled(layer, device, weight=1.0, bias=0.0):
    nn.init.constant_(layer.weight, weight)
    if layer.bias is not None:
        nn.init.constant_(layer.bias, bias)
    return layer.to(device)


def submanifold_stack(device):
    return sp.SparseSequential(
        sp.SubMConv3d(16, 16, 3, bias=False, indice_key="fine"),
        nn.BatchNorm1d(16),
        nn.ReLU(),
        sp.SubMConv3d(16, 16, 3, indice_key="fine"),
        sp.SubMConv3d(16, 16, 1, indice_key="fine"),
    ).to(device)


def hourglass(device):
    """Every kind of layer that a U-Net has."""
    return sp.SparseSequential(
        sp.SubMConv3d(16, 16, 3, bias=False, indice_key="fine"),
        nn.BatchNorm1d(16),
        nn.Tanh(),
        sp.SparseConv3d(16, 32, 3, 2, 1, indice_key="down"),
        sp.SubMConv3d(32, 32, 3, indice_key="coarse"),
        nn.Tanh(),
        sp.SparseInverseConv3d(32, 16, 3, "down"),
        sp.SubMConv3d(16, 16, 3, indice_key="fine"),
        sp.SubMConv3d(16, 16, 1),
    ).to(device)


def step(model, x, run=None):
    """The output's features, and the gradients of a loss for the input and every parameter."""
    features = (model if run is None else run)(x).features
    loss = features.float().square().sum()
    return [features.detach(), *torch.autograd.grad(loss, [x.features, *model.parameters()])]


def assert_near(got, expected, tolerance=None):
    """Compares tensors, or lists of them, with the largest expected value as the unit."""
    if isinstance(got, torch.Tensor):
        got, expected = [got], [expected]
    assert len(got) == len(expected)
    for ours, theirs in zip(got, expected):
        theirs = theirs.detach().cpu().double()
        unit = float(theirs.abs().max()) if theirs.numel() else 0
        bound = (tolerance or TOLERANCE[ours.dtype]) * unit
        torch.testing.assert_close(ours.detach().cpu().double(), theirs, rtol=0, atol=bound)


def assert_same(got, expected):
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@contextlib.contextmanager
def torch_operations():
    """A set that, after the block, names those that ran. Unlike a mode, the profiler changes no path."""
    names = set()
    with torch.autograd.profiler.profile() as profile:
        yield names
    names.update(event.name for event in profile.function_events)


def python(*arguments, shim=False, **variables):
    """Runs another interpreter that finds this sparsefold, and returns the finished process."""
    path = [SHIM] * shim + [TESTS, Path(sparsefold.__file__).resolve().parents[1]]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), **variables}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=400)


def output_of(*arguments, **options):
    process = python(*arguments, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
