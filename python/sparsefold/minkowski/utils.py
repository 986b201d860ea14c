"""Quantising and collating scans, and initialising kernels."""

from __future__ import annotations

import itertools
import logging
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .._aliases import refuse_others
from .._torch.levels import ANY_BATCH, Level
from ._kernel import MAX_DIMENSION
from ._manager import floored

__getattr__ = refuse_others(__name__, "MinkowskiEngine.utils")


def _as_tensor(array: Any) -> Tensor:
    # torch takes neither negative strides nor read-only memory.
    return (
        array if isinstance(array, Tensor) else torch.from_numpy(np.require(array, requirements=["C", "W"]))
    )


def unique_coordinate_map(coordinates: Tensor, tensor_stride: Any = 1) -> tuple[Tensor, Tensor]:
    """The first row at each site in the order of those rows, and for each row the number of its site."""
    if coordinates.ndim != 2 or not 1 <= coordinates.shape[1] <= 1 + MAX_DIMENSION:
        raise ValueError(f"the coordinates have shape {list(coordinates.shape)}; they need 1 to 5 columns")
    coords = nn.functional.pad(floored(coordinates), (int(coordinates.shape[1] <= MAX_DIMENSION), 0))
    given = Level(coords, [ANY_BATCH, *[0] * (coords.shape[1] - 1)])
    distinct = given.distinct()
    return given.locate(distinct).long(), distinct.locate(given).long()


def sparse_quantize(
    coordinates: Any,
    features: Any = None,
    labels: Any = None,
    ignore_label: int = -100,
    return_index: bool = False,
    return_inverse: bool = False,
    return_maps_only: bool = False,
    quantization_size: Any = None,
    device: Any = "cpu",
) -> Any:
    """Keeps the first point in each voxel. It returns the cells, and then whatever was given or asked for.

    A voxel whose labels disagree gets `ignore_label`. The cells and maps are torch's tensors, unless the
    points and labels are NumPy's.
    """
    for name, given in (("features", features), ("labels", labels)):
        if given is not None and len(given) != len(coordinates):
            raise ValueError(f"there are {len(given)} rows of {name} for {len(coordinates)} points")
    is_numpy = not isinstance(coordinates, Tensor)
    if quantization_size is not None and not np.isscalar(quantization_size):
        sizes = [float(size) for size in quantization_size]
        quantization_size = np.array(sizes) if is_numpy else torch.tensor(sizes, device=coordinates.device)
    if quantization_size is not None and not (np.isscalar(quantization_size) and quantization_size == 1):
        coordinates = coordinates / quantization_size
    cells = floored(_as_tensor(coordinates))
    cells = cells.to(device) if labels is None else cells
    first, inverse = unique_coordinate_map(cells)

    maps = [first] * (return_index or return_maps_only) + [inverse] * return_inverse
    if return_maps_only:
        return tuple(maps) if return_inverse else first
    results: list[Any] = [cells[first]]
    if features is not None:
        results.append(
            features[first.to(features.device) if isinstance(features, Tensor) else first.cpu().numpy()]
        )
    if labels is not None:
        labels = _as_tensor(labels).to(cells.device, torch.int32)
        agreed = labels[first]
        agreed[inverse[labels != agreed[inverse]]] = ignore_label
        results.append(agreed)
    results += maps
    if is_numpy and labels is not None:
        results = [result.numpy() if isinstance(result, Tensor) else result for result in results]
    return results[0] if len(results) == 1 else tuple(results)


def ravel_hash_vec(arr: Any) -> Any:
    """Each row's number within the box that the rows span."""
    cells = (arr - arr.min(0)).astype(np.int64)
    return np.ravel_multi_index(cells.T, cells.max(0) + 1).astype(np.uint64)


def fnv_hash_vec(arr: Any) -> Any:
    """Each row's 64-bit FNV-1 hash, with a column in place of each byte."""
    hashes = np.full(len(arr), 0xCBF29CE484222325, np.uint64)
    for column in arr.astype(np.uint64).T:
        hashes = hashes * np.uint64(0x100000001B3) ^ column
    return hashes


def batched_coordinates(
    coords: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> Tensor:
    """The rows of all the scans, each with its scan's number in front. As int32 they are floored."""
    if dtype not in (torch.int32, torch.float32):
        raise ValueError(f"dtype is {dtype}; it must be torch.int32 or torch.float32")
    scans = [floored(scan) if dtype == torch.int32 else scan.float() for scan in map(_as_tensor, coords)]
    numbered = [nn.functional.pad(scan, (1, 0), value=number) for number, scan in enumerate(scans)]
    return torch.cat(numbered).to(device or "cpu")


def sparse_collate(
    coords: Sequence[Any],
    feats: Sequence[Any],
    labels: Sequence[Any] | None = None,
    dtype: torch.dtype = torch.int32,
    device: Any = None,
) -> tuple[Any, ...]:
    """The batched coordinates, the joined features and any labels, which are joined if they are arrays."""
    batched = batched_coordinates(coords, dtype, device or _as_tensor(coords[0]).device)
    features = torch.cat([*map(_as_tensor, feats)])
    if len(features) != len(batched):
        raise ValueError(f"there are {len(features)} rows of features for {len(batched)} points")
    if labels is None:
        return batched, features
    are_arrays = isinstance(labels[0], (Tensor, np.ndarray))
    return batched, features, torch.cat([*map(_as_tensor, labels)]) if are_arrays else [*labels]


def batch_sparse_collate(
    data: Sequence[Any], dtype: torch.dtype = torch.int32, device: Any = None
) -> tuple[Any, ...]:
    """`sparse_collate` for a `DataLoader`, whose items are tuples of its arguments."""
    coords, features, *labels = zip(*data)
    return sparse_collate(coords, features, labels[0] if labels else None, dtype, device)


class SparseCollation:
    """The same, but it leaves out the scans that would take a batch past a positive `limit_numpoints`."""

    def __init__(
        self, limit_numpoints: int = -1, dtype: torch.dtype = torch.int32, device: Any = None
    ) -> None:
        self.limit_numpoints, self.dtype, self.device = limit_numpoints, dtype, device

    def __call__(self, list_data: Sequence[Any]) -> tuple[Any, ...]:
        totals = itertools.accumulate(len(item[0]) for item in list_data)
        kept = [item for item, total in zip(list_data, totals) if not 0 < self.limit_numpoints < total]
        if not kept:
            raise ValueError(
                f"the first scan alone has more than {self.limit_numpoints} points; raise the limit"
            )
        if len(kept) < len(list_data):
            logging.getLogger("sparsefold").warning(
                "only %d of %d scans fit the batch", len(kept), len(list_data)
            )
        return batch_sparse_collate(kept, self.dtype, self.device)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: Any = "leaky_relu"
) -> Tensor:
    """For a kernel `[offsets, in, out]`. As in the library, a matrix is taken to be `[out, in]`."""
    if mode.lower() not in ("fan_in", "fan_out") or tensor.ndim < 2:
        raise ValueError(
            f"the mode is {mode!r} for {list(tensor.shape)}; it needs fan_in or fan_out, and a kernel"
        )
    shape = tensor.shape
    fans = (shape[1], shape[0]) if len(shape) == 2 else (shape[0] * shape[1], shape[0] * shape[2])
    deviation = nn.init.calculate_gain(nonlinearity, a) / math.sqrt(fans[mode.lower() == "fan_out"])
    return nn.init.normal_(tensor, 0, deviation)


def gradcheck(func: Any, inputs: Any, check_sparse_nnz: bool = False, **options: Any) -> bool:
    """torch's `gradcheck` of one of the library's functions."""
    return torch.autograd.gradcheck(func.apply, inputs, **options)
