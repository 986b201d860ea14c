"""Sparse layers as dense float64 arithmetic on the CPU, in any number of dimensions."""

import itertools

import torch


def to_dense(features, indices, shape, batch):
    """`[batch, *shape, channels]`."""
    dense = features.new_zeros(batch, *shape, features.shape[1])
    return dense.index_put(tuple(indices.long().T), features)


def at(dense, indices):
    return dense[tuple(indices.long().T)]


def _slices(fine, coarse, kernel, stride, padding, dilation):
    """For each tap, the slices of the grids in which fine = coarse * stride - padding + tap * dilation."""
    for taps in itertools.product(*map(range, kernel)):
        fines, coarses = [slice(None)], [slice(None)]
        for n, m, s, p, d, t in zip(fine, coarse, stride, padding, dilation, taps):
            inside = [q for q in range(m) if 0 <= q * s - p + t * d < n]
            start = inside[0] if inside else 0
            first = max(start * s - p + t * d, 0)
            coarses.append(slice(start, start + len(inside)))
            fines.append(slice(first, first + len(inside) * s, s))
        yield taps, tuple(fines), tuple(coarses)


def convolve(dense, weight, shape, window, groups=1, transposed=False):
    """A convolution of channels-last `dense` with a KRSC weight, onto a grid of `shape`."""
    output = dense.new_zeros(len(dense), *shape, len(weight))
    grids = (shape, dense.shape[1:-1]) if transposed else (dense.shape[1:-1], shape)
    for taps, fine, coarse in _slices(*grids, weight.shape[1:-1], *window):
        read, written = (coarse, fine) if transposed else (fine, coarse)
        matrix = torch.block_diag(*weight[(slice(None), *taps)].chunk(groups))
        output[written] += dense[read] @ matrix.T
    return output


def reached(indices, input_shape, batch, shape, kernel, window, transposed=False):
    """The indices, in order, of the output cells that some active input reaches."""
    active = to_dense(torch.ones(len(indices), 1), indices, input_shape, batch)
    return convolve(active, torch.ones(1, *kernel, 1), shape, window, 1, transposed)[..., 0].nonzero().int()


def windows(dense, shape, kernel, window):
    """`[offsets, batch, *shape, channels]`: what each output cell reads, with zeros outside the grid."""
    gathered = []
    for _, fine, coarse in _slices(dense.shape[1:-1], shape, kernel, *window):
        gathered.append(dense.new_zeros(len(dense), *shape, dense.shape[-1]))
        gathered[-1][coarse] = dense[fine]
    return torch.stack(gathered)


def exact(tensor):
    return tensor.detach().cpu().double().requires_grad_()


def derivatives(output, inputs, orders=1):
    """The output, its gradients for a fixed random upstream and, for two orders, theirs in turn."""
    seeded = torch.Generator().manual_seed(0)

    def like(tensor):
        # Quarters are exact in every type.
        return (torch.randint(-8, 9, tensor.shape, generator=seeded) / 4).to(tensor)

    upstream = like(output).requires_grad_()
    first = torch.autograd.grad(output, inputs, upstream, create_graph=orders > 1)
    if orders == 1:
        return [output, *first]
    total = sum((gradient * like(gradient)).sum() for gradient in first)
    return [output, *first, *torch.autograd.grad(total, [*inputs, upstream], materialize_grads=True)]
