from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, ClassVar, final

import torch
from torch import Tensor, nn
from typing_extensions import TypeAlias

from ._torch.places import Streams

__version__: str

# The kernel size, stride, padding and dilation.
_Geometry: TypeAlias = Sequence[Sequence[int]]
# The input, the pooled tensor and its gradient.
_Operands: TypeAlias = tuple[Tensor, Tensor, Tensor]

def set_policy(settings: dict[str, object]) -> None: ...

@final
class Place:
    def __new__(
        cls,
        name: str,
        torch_device: torch.device,
        empty: Callable[[tuple[int, ...], tuple[int, ...], torch.dtype], Tensor],
        streams: Streams | None,
    ) -> Place: ...

@final
class Kernel:
    def __new__(
        cls, place: Place, device: str | None, text: str, name: str, defines: dict[str, int | torch.dtype]
    ) -> Kernel: ...
    @property
    def threads(self) -> int: ...
    @property
    def writes(self) -> list[bool]: ...
    def launch(self, groups: int, arguments: Sequence[Tensor | float | None]) -> None: ...

@final
class StandIn: ...

@final
class FoldedNorm:
    @staticmethod
    def of(norm: nn.Module, relu: bool) -> FoldedNorm | None: ...
    def apply(self, features: Tensor) -> Tensor: ...

@final
class Sites:
    @staticmethod
    def of(indices: Tensor, shape: Sequence[int], batch: int, known: Sites | None) -> Sites: ...
    def union(self, *others: Sites) -> Sites: ...
    @property
    def indices(self) -> Tensor: ...
    @property
    def shape(self) -> list[int]: ...
    @property
    def rows(self) -> int: ...
    def coords(self) -> Tensor: ...
    def locate(self, queries: Sites) -> Tensor: ...
    def densify(self, channels_first: bool, features: Tensor) -> Tensor: ...
    def densify_gradient(self, channels_first: bool, upstream: Tensor) -> Tensor: ...

@final
class Rulebook:
    @staticmethod
    def submanifold(sites: Sites, geometry: _Geometry) -> Rulebook: ...
    @staticmethod
    def strided(input: Sites, geometry: _Geometry) -> Rulebook: ...
    @staticmethod
    def transposed(input: Sites, geometry: _Geometry, shape: Sequence[int]) -> Rulebook: ...
    @staticmethod
    def onto(input: Sites, output: Sites, geometry: _Geometry, transposed: bool) -> Rulebook: ...
    @property
    def input(self) -> Sites: ...
    @property
    def output(self) -> Sites: ...
    @property
    def source(self) -> Tensor: ...
    @property
    def target(self) -> Tensor: ...
    def matches(self, input: Sites, geometry: _Geometry, kind: str, shape: Sequence[int]) -> bool: ...
    def inverse(self) -> Rulebook: ...
    def table(self) -> Tensor: ...

@final
class Pooling:
    Max: ClassVar[Pooling]
    MaxFromZero: ClassVar[Pooling]
    Average: ClassVar[Pooling]

@final
class Voxelizer:
    def __new__(
        cls,
        voxel: Sequence[float],
        low: Sequence[float],
        high: Sequence[float],
        max_voxels: int,
        max_points: int,
    ) -> Voxelizer: ...
    @property
    def shape(self) -> list[int]: ...
    def voxelize(self, points: Tensor) -> list[Tensor]: ...

@final
class Model:
    def __new__(cls, graph: str, tensors: dict[str, tuple[str, list[int], bytes]]) -> Model: ...
    @staticmethod
    def load(path: str) -> Model: ...
    def quantize(
        self, scans: Sequence[Sequence[object]], keep: Sequence[str], example: Tensor
    ) -> tuple[Model, list[tuple[str, bool, float, float, float]], float, str]: ...
    def save(self, path: str) -> None: ...
    @property
    def outputs(self) -> list[str]: ...

@final
class Network:
    @staticmethod
    def open(name: str) -> str: ...
    def __new__(
        cls, model: Model, example: Tensor, device: str | None = None, row_bound: int | None = None
    ) -> Network: ...
    def run(
        self,
        features: Tensor,
        indices: Tensor,
        grid: Sequence[int],
        shared: tuple[Sites, list[Rulebook]] | None = None,
        is_current: Callable[[], bool] | None = None,
    ) -> tuple[list[tuple[Tensor, Tensor, list[int]]], int] | None: ...
    def allows_tf32(self) -> bool: ...

@final
class Fingerprint:
    def __new__(cls, example: Tensor) -> Fingerprint: ...
    def of(self, tensors: Sequence[Tensor]) -> int: ...

def convolve(
    rulebook: Rulebook,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    groups: int,
    autocast: bool,
    norm: FoldedNorm | None,
) -> tuple[Tensor, Tensor]: ...
def convolve_backward(
    rulebook: Rulebook,
    upstream: Tensor,
    features: Tensor | None,
    weight: Tensor | None,
    bias: bool,
    groups: int,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]: ...
def is_transformed() -> bool: ...
def may_fuse() -> bool: ...
def is_plain(module: nn.Module) -> bool: ...
def is_native(features: object) -> bool: ...
def call_adopting(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], on_cpu: bool) -> Any: ...
def workspace_size(rulebook: Rulebook, weight: Tensor, groups: int, gradients: bool) -> int: ...
def read_points(
    path: str | PathLike[str],
    columns: int | None,
    value_type: str | None,
    decimal: str | None,
    xyz: list[str] | None,
    units: list[str] | None,
) -> dict[str, Any]: ...
def batch_norm(
    features: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    residual: Tensor | None,
    tracked: tuple[Tensor, Tensor, Tensor | None, float] | None,
    epsilon: float,
    relu: bool,
) -> tuple[Tensor, Tensor]: ...
def batch_norm_backward(
    upstream: Tensor,
    features: Tensor,
    statistics: Tensor,
    output: Tensor | None,
    parameters: torch.dtype | None,
    relu: bool,
) -> list[Tensor | None]: ...
def pool(pooling: Pooling, rulebook: Rulebook, features: Tensor) -> Tensor: ...
def pool_gradient(pooling: Pooling, rulebook: Rulebook, operands: _Operands) -> Tensor: ...
def global_pool(pooling: Pooling, sites: Sites, features: Tensor) -> Tensor: ...
def global_pool_gradient(pooling: Pooling, sites: Sites, operands: _Operands) -> Tensor: ...
