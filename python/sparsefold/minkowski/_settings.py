"""MinkowskiEngine's enumerations, and the functions that ask about its build or steer its internals."""

from __future__ import annotations

import enum

import torch


class RegionType(enum.IntEnum):
    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class SparseTensorOperationMode(enum.Enum):
    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class SparseTensorQuantizationMode(enum.Enum):
    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


class PoolingMode(enum.IntEnum):
    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


def pooling_of(mode: PoolingMode) -> str:
    return ("sum", "average", "max")[mode.value % 3]


class BroadcastMode(enum.IntEnum):
    # The library spells it so.
    ELEMENTWISE_ADDITON = 0
    ELEMENTWISE_MULTIPLICATION = 1


# The rest are accepted, and change nothing.


class MinkowskiAlgorithm(enum.IntEnum):
    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class ConvolutionMode(enum.IntEnum):
    DEFAULT = 0
    DIRECT_GEMM = 1
    COPY_GEMM = 2


class CoordinateMapType(enum.IntEnum):
    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(enum.IntEnum):
    PYTORCH = 0
    CUDA = 1


def set_gpu_allocator(backend: GPUMemoryAllocatorType) -> None:
    """All memory comes from torch."""


set_memory_manager_backend = set_gpu_allocator


def is_cuda_available() -> bool:
    return torch.cuda.is_available()


def cuda_version() -> int:
    """That of torch's build, such as 12060, or -1."""
    if torch.version.cuda is None:
        return -1
    major, minor = torch.version.cuda.split(".")[:2]
    return 1000 * int(major) + 10 * int(minor)


cudart_version = cuda_version


def get_gpu_memory_info() -> tuple[int, int]:
    """The free and the total bytes of the current GPU."""
    return torch.cuda.mem_get_info()


def print_diagnostics() -> None:
    from .. import __version__

    print(f"sparsefold {__version__} stands in for MinkowskiEngine, with torch {torch.__version__}")
