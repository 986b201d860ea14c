"""Guards against timing a wrong answer. They are no substitute for the project's tests."""

import itertools
from collections.abc import Iterator

import torch

Pairs = list[tuple[torch.Tensor, torch.Tensor]]

# The half-precision bounds are wide enough for spconv, which keeps its sums in fp16.
LAYER_TOLERANCE = {torch.float32: 2e-5, torch.float16: 5e-3, torch.bfloat16: 1e-2}
NETWORK_TOLERANCE = {torch.float32: 1e-3, torch.float16: 0.04, torch.bfloat16: 0.15}
# Random weights pass on each layer's rounding undamped. An unrelated result is at a distance of about 1.
NETWORK_TOLERANCE[torch.int8] = 0.3


def neighbours(indices: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    """The (output rows, input rows) of each offset of a 3x3x3 submanifold convolution."""
    scale = torch.tensor([1 << 48, 1 << 32, 1 << 16, 1], device=indices.device)
    keys = ((indices.long() + 1) * scale).sum(1)
    ordered, order = keys.sort()
    for z, y, x in itertools.product((-1, 0, 1), repeat=3):
        wanted = keys + (z << 32) + (y << 16) + x
        at = torch.searchsorted(ordered, wanted).clamp(max=len(keys) - 1)
        found = ordered[at] == wanted
        yield found.nonzero()[:, 0], order[at[found]]


def exact_layer(
    pairs: Pairs, features: torch.Tensor, weight: torch.Tensor, upstream: torch.Tensor
) -> list[torch.Tensor]:
    """That convolution's output, input gradient and weight gradient, in float64."""
    taps = weight.detach().double().flatten(1, 3)
    out, into = (torch.zeros_like(x, dtype=torch.float64) for x in (upstream, features))
    slope = torch.zeros_like(taps)
    for offset, (rows, sources) in enumerate(pairs):
        x, g = features[sources].double(), upstream[rows].double()
        out[rows] += x @ taps[:, offset].T
        into[sources] += g @ taps[:, offset]
        slope[:, offset] = g.T @ x
    return [out, into, slope.view(weight.shape)]


def distance(got: torch.Tensor, expected: torch.Tensor) -> float:
    return float((got.detach() - expected).norm() / expected.norm())


def sketch(features: torch.Tensor, indices: torch.Tensor) -> list[float]:
    """64 random projections of a sparse tensor, whatever its row order.

    The distance between two sketches estimates the distance between their tensors.
    """
    order = (indices.long().cpu() * torch.tensor([1 << 48, 1 << 32, 1 << 16, 1])).sum(1).argsort()
    values, seeded = features.detach().cpu()[order].double(), torch.Generator().manual_seed(0)
    left, right = (torch.randint(2, (n, 64), generator=seeded).double() * 2 - 1 for n in values.shape)
    return (values @ right * left).sum(0).tolist()
