"""Two gloo ranks under torchrun, one of which gets an empty sample. This file is also their program."""

import copy
import sys

import torch
from torch import distributed, nn

from samples import assert_near, hourglass, output_of, scatter


class Spare(nn.Module):
    def __init__(self, used):
        super().__init__()
        self.used, self.spare = used, copy.deepcopy(used)

    def forward(self, x):
        return self.used(x)


def train(device, norm):
    distributed.init_process_group("gloo")
    torch.manual_seed(0)
    alone = hourglass(device)
    shared = copy.deepcopy(alone)
    if norm == "synchronised":
        shared = nn.SyncBatchNorm.convert_sync_batchnorm(shared)
    parallel = nn.parallel.DistributedDataParallel(shared)

    for busy_rank in (0, 1):
        full, empty = scatter(device), scatter(device, 0)
        for model, x in ((alone, full), (parallel, full if distributed.get_rank() == busy_rank else empty)):
            model.zero_grad()
            model(x).features.square().sum().backward()
        averaged = [parameter.grad / 2 for parameter in alone.parameters()]
        assert_near([parameter.grad for parameter in shared.parameters()], averaged, 1e-4)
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
