"""TorchSparse's interface, through its shim."""

import numpy as np
import pytest
import torch
import torchsparse
import torchsparse.nn as spnn
import torchsparse.nn.functional as F
from torchsparse.utils.collate import sparse_collate

from recorded import torchsparse_cases
from samples import TESTS, output_of

RECORDED = dict(np.load(TESTS / "recorded/torchsparse.npz"))


@pytest.mark.parametrize("name", torchsparse_cases.CASES)
def test_what_the_library_did(name, device):
    wanted = {key.partition("/")[2]: value for key, value in RECORDED.items() if key.startswith(f"{name}/")}
    assert (
        torchsparse_cases.difference(torchsparse_cases.run(name, int(RECORDED["seed"]), device), wanted)
        is None
    )


@pytest.fixture
def old():
    torchsparse.set_version("1.4")
    yield
    torchsparse.set_version("2.1")


def by_hashes(x, coords, layer):
    """A convolution onto some coords, by the steps that release 1.4 takes."""
    offsets = spnn.utils.get_kernel_offsets(layer.kernel_size, x.s, device=coords.device)
    sources = F.sphashquery(F.sphash(coords, offsets), F.sphash(x.C))
    padded = torch.nn.functional.pad(x.F, (0, 0, 0, 1))
    return torch.einsum("kri,kio->ro", padded[sources], layer.kernel.view(-1, *layer.kernel.shape[-2:]))


@pytest.mark.parametrize(
    ("kernel", "stride"), [(3, 1), (2, 1), (2, 2), (3, 2), (1, 2), ((3, 1, 2), (1, 1, 2))]
)
def test_release_1_4_has_the_batch_last_and_keeps_the_scale(old, device, kernel, stride):
    scans = [torch.randint(-4, 5, (90, 3), dtype=torch.int32).unique(dim=0) for _ in range(2)]
    x = sparse_collate([torchsparse.SparseTensor(torch.randn(len(scan), 4), scan) for scan in scans]).to(
        device
    )
    assert x.C[:, 3].tolist() == [0] * len(scans[0]) + [1] * len(scans[1])
    coarse = spnn.Conv3d(4, 4, 2, 2).to(device)(x)
    step = x.C.new_tensor([2, 2, 2, 1])
    assert torch.equal(coarse.C.unique(dim=0), (x.C // step * step).unique(dim=0))

    layer = spnn.Conv3d(4, 5, kernel, stride, 1, False).to(device)
    y = layer(coarse)
    torch.testing.assert_close(y.F, by_hashes(coarse, y.C, layer))
    assert not (y.C[:, :3] % y.C.new_tensor(y.s)).any()
    # Programs rebuild a tensor, and hand the maps over themselves.
    rebuilt = torchsparse.SparseTensor(y.F, y.C, y.s)
    rebuilt.cmaps, rebuilt.kmaps = y.cmaps, y.kmaps
    back = spnn.Conv3d(5, 4, kernel, stride, transposed=True).to(device)
    back.kernel.data = layer.kernel.data.transpose(-1, -2).contiguous()
    z = back(rebuilt)
    assert (torch.equal(z.C, coarse.C), z.s) == (True, coarse.s)
    torch.testing.assert_close(z.F, torch.autograd.grad(y.F, coarse.F, y.F)[0])
    torch.testing.assert_close(F.global_max_pool(z)[1], z.F[z.C[:, 3] == 1].amax(0))


def test_the_release_comes_from_the_environment():
    program = "import sparsefold.torchsparse as ts; print(ts.__version__)"
    assert output_of("-c", program, SPARSEFOLD_TORCHSPARSE_VERSION="1.4") == "1.4.0\n"
    with pytest.raises(ValueError, match=r'"2\.1" or "1\.4"'):
        torchsparse.set_version("2.0")


def line(cells, device, **options):
    coords = torch.tensor([[0, cell, 0, 0] for cell in cells], dtype=torch.int32, device=device)
    return torchsparse.SparseTensor(torch.ones(len(cells), 1, device=device), coords, **options)


def test_strided_layers_write_below_zero_on_request(device):
    layer = spnn.Conv3d(1, 1, (2, 1, 1), (2, 1, 1)).to(device)
    assert layer(line([-5, -2, 3], device)).C[:, 1].tolist() == [1]
    torchsparse.tensor.set_allow_negative_coordinates(True)
    try:
        assert layer(line([-5, -2, 3], device)).C[:, 1].tolist() == [-1, 1]
    finally:
        torchsparse.tensor.set_allow_negative_coordinates(False)


def test_other_coords_do_not_get_a_cached_map(device):
    layer, x = spnn.Conv3d(1, 1).to(device), line([0, 1], device)
    torch.nn.init.ones_(layer.kernel)
    assert layer(x).F.flatten().tolist() == [2, 2]
    total = torchsparse.generative_add(x, line([1, 2], device))
    assert layer(total).F.flatten().tolist() == [3, 4, 3]
    x.C = line([0, 5], device).C
    assert layer(x).F.flatten().tolist() == [1, 1]


def test_cropping_leaves_the_batch_alone(device):
    assert spnn.SparseCrop((1, 0, 0), (3, 1, 1))(line([0, 1, 2, 3], device)).C[:, 1].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("action", "error", "words"),
    [
        (lambda: spnn.ToBEVReduction, AttributeError, "does not support 'ToBEVReduction'"),
        (
            lambda: spnn.Conv3d(1, 1, 2, 2, transposed=True)(line([0], "cpu", stride=2)),
            ValueError,
            "earlier one",
        ),
        (
            lambda: spnn.Conv3d(1, 1)(torchsparse.SparseTensor(torch.ones(1, 1), torch.ones(1, 3))),
            ValueError,
            "collate",
        ),
        (lambda: spnn.Conv3d(1, 1, config={"kmap_mode": "grid"})(line([0], "cpu")), ValueError, "'grid'"),
        (lambda: line([0], "cpu").dense(), ValueError, "spatial_range"),
    ],
)
def test_errors_name_the_cause(action, error, words):
    with pytest.raises(error, match=words):
        action()
