"""The policy and the search."""

import os
import sqlite3
from contextlib import closing

import pytest
import torch

import sparsefold
import sparsefold.pytorch as sp
from samples import output_of

IMPOSSIBLE = "['*']\nblock.rows = { min = 2, max = 1 }"

TRAIN = """
import sys, time, torch, sparsefold, sparsefold.pytorch as sp
device = sys.argv[1]
layer = sp.SubMConv1d(16, 8, 3).to(device)
indices = torch.tensor([[0, x] for x in range(50)], dtype=torch.int32, device=device)
features = torch.randn(50, 16, device=device, requires_grad=True)
def step():
    output = layer(sp.SparseConvTensor(features, indices, [50], 1)).features
    return output, *torch.autograd.grad(output.square().sum(), [features, layer.weight])
before = step()
with sparsefold.tune():
    during = step()
torch.testing.assert_close(during, before, rtol=1e-4, atol=1e-4)
assert all(map(torch.equal, step(), during))
# torch aborts if Python ends while autograd's own thread is still letting go of a pass.
time.sleep(0.5)
"""


def convolve(device):
    indices = torch.zeros(1, 2, dtype=torch.int32, device=device)
    x = sp.SparseConvTensor(torch.ones(1, 4, device=device), indices, [4], 1)
    return sp.SubMConv1d(4, 4, 3).to(device)(x)


def test_tuning_a_step_saves_all_three_passes(device, tmp_path):
    output_of("-c", TRAIN, device, SPARSEFOLD_CACHE_DIR=str(tmp_path))
    with closing(sqlite3.connect(tmp_path / "tuning.sqlite")) as database:
        passes = sorted(
            problem.split("/")[0] for (problem,) in database.execute("SELECT problem FROM records")
        )
    assert passes == ["forward", "input-gradient", "weight-gradient"]


def test_torchs_deterministic_mode_keeps_tuning_out(tmp_path):
    program = "import torch; torch.use_deterministic_algorithms(True)" + TRAIN
    output_of("-c", program, "cpu", SPARSEFOLD_CACHE_DIR=str(tmp_path))
    assert not (tmp_path / "tuning.sqlite").exists()


def test_a_block_holds_until_it_ends_and_an_inner_one_wins(device):
    with sparsefold.policy(constraints=IMPOSSIBLE):
        with sparsefold.policy(constraints=None):
            convolve(device)
        with pytest.raises(ValueError, match=r"block\.rows"):
            convolve(device)
    convolve(device)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("search", "often"),
        ("budget", -1),
        ("split_k", 65),
        ("split_k", []),
        ("load_factor", 0.9),
        ("tf32", "no"),
        ("serach", "off"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(name, value):
    with (
        pytest.raises((TypeError, ValueError), match=name),
        sparsefold.policy(constraints=IMPOSSIBLE, **{name: value}),
    ):
        pass
    convolve("cpu")


def test_the_workspace_can_be_asked_for_before_the_first_call(device):
    indices = torch.tensor([[0, x] for x in range(64)], dtype=torch.int32, device=device)
    x = sp.SparseConvTensor(torch.ones(64, 5, device=device), indices, [64], 1)
    layer = sp.SparseConv1d(5, 7, 3, 2, indice_key="down").to(device)
    # An odd width needs a padded or packed copy of the weight.
    assert layer.workspace_size(x, gradients=True) > layer.workspace_size(x) >= 4 * layer.weight.numel()
    assert not x.indice_dict


def test_a_failure_is_saved_where_spconv_would_save_it(device, tmp_path, monkeypatch):
    monkeypatch.setattr(sparsefold.constants, "SPCONV_DEBUG_SAVE_PATH", str(tmp_path))
    with sparsefold.policy(constraints=IMPOSSIBLE), pytest.raises(ValueError, match="no plan"):
        convolve(device)
    assert [path.name for path in tmp_path.iterdir()] == [f"forward-f32-g1-c4x4-k3-r1-{os.getpid()}.json"]


def test_spconvs_switches_reach_the_policy_unless_they_only_steer_its_kernels():
    program = """
import sparsefold
sparsefold._native.set_policy = print
sparsefold.constants.SPCONV_ALLOW_TF32 = True
sparsefold.constants.SPCONV_USE_DIRECT_TABLE = sparsefold.constants.SPCONV_DO_SORT = False
sparsefold.constants.SPCONV_BWD_SPLITK = [2]
"""
    last = output_of("-c", program, SPCONV_DO_SORT="0", SPCONV_BWD_SPLITK="2,8").splitlines()[-1]
    assert last == str({"tf32": True})
