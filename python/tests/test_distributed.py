"""Two gloo ranks under torchrun, one of which gets an empty sample. This file is also their program."""

import copy
import sys

import torch
from torch import distributed, nn

import sparsefold.pytorch as sp
from samples import assert_near, hourglass, output_of, scatter
from sparsefold._graph import gradients


class Spare(nn.Module):
    def __init__(self, used):
        super().__init__()
        self.used, self.spare = used, copy.deepcopy(used)

    def forward(self, x):
        return self.used(x)


class Total(torch.autograd.Function):
    """The sum of a tensor over the ranks."""

    @staticmethod
    def forward(ctx, tensor):
        total = tensor.clone()
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx, upstream):
        return Total.apply(upstream)


class SharedNorm(nn.BatchNorm1d):
    """A synchronised norm of the kind that detection frameworks write. torch's own needs a GPU."""

    def forward(self, x):
        moments = Total.apply(torch.stack([torch.ones_like(x).sum(0), x.sum(0), x.square().sum(0)]))
        mean, squares = moments[1:] / moments[0]
        return (x - mean) * (squares - mean.square() + self.eps).rsqrt() * self.weight + self.bias


def compare(alone, parallel, device):
    """One rank has all the rows, so the average of the gradients is half of a lone model's."""
    for busy_rank in (0, 1):
        full, empty = scatter(device), scatter(device, 0)
        for model, x in ((alone, full), (parallel, full if distributed.get_rank() == busy_rank else empty)):
            model.zero_grad()
            model(x).features.square().sum().backward()
        averaged = [parameter.grad / 2 for parameter in alone.parameters()]
        assert_near([parameter.grad for parameter in parallel.parameters()], averaged, 1e-4)


def train_optimised(alone, shared, device):
    gradients._PART_BYTES = 1024
    fast = sp.optimize(copy.deepcopy(shared))
    compare(alone, nn.parallel.DistributedDataParallel(fast, bucket_cap_mb=0.01), device)
    if isinstance(shared[1], nn.SyncBatchNorm):
        return
    assert fast.report.whole

    # The layers after a norm that talks to the other rank are still one native call.
    first, _, *rest = copy.deepcopy(alone)
    fast = sp.optimize(sp.SparseSequential(first, SharedNorm(16).to(device), sp.SparseSequential(*rest)))
    compare(alone, nn.parallel.DistributedDataParallel(fast), device)
    assert "other ranks" in fast.report.in_pytorch[""]
    assert [*fast.report.native] == ["2"]


def train(device, norm):
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    alone = hourglass(device)
    shared = copy.deepcopy(alone)
    if norm == "synchronised":
        shared = nn.SyncBatchNorm.convert_sync_batchnorm(shared)
    train_optimised(copy.deepcopy(alone), shared, device)
    compare(alone, nn.parallel.DistributedDataParallel(shared), device)
    if norm == "synchronised":
        assert_near(shared[1].running_mean, alone[1].running_mean, 1e-4)

    # This finds the used parameters from the tensors within the result.
    partly_used = nn.parallel.DistributedDataParallel(Spare(alone), find_unused_parameters=True)
    for _ in range(2):
        alone.zero_grad()
        partly_used(scatter(device)).features.square().sum().backward()
        assert alone[0].weight.grad.any()
    distributed.destroy_process_group()
    print("trained")


def launch(*arguments):
    torchrun = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr",
        "127.0.0.1",
        "--nproc-per-node",
        "2",
    ]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return output_of(*torchrun, __file__, *arguments, GLOO_SOCKET_IFNAME=loopback).count("trained")


def test_distributed_data_parallel(device):
    assert launch(device, "local") == 2


def test_synchronised_batch_norm(gpu):
    assert launch(gpu, "synchronised") == 2


if __name__ == "__main__":
    train(*sys.argv[1:])
