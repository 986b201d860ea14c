from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, final

import torch
from torch import Tensor, nn
from typing_extensions import TypeAlias

from ._torch.places import Streams

__version__: str

# The kernel size, stride, padding and dilation, and perhaps the taps of listed offsets.
_Geometry: TypeAlias = Sequence[Sequence[int]]
# A convolution's rulebook, groups and weight layout.
_Layer: TypeAlias = tuple[Rulebook, int, str]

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
    def batch(self) -> int: ...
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
    def strided(input: Sites, geometry: _Geometry, is_trimmed: bool = False) -> Rulebook: ...
    @staticmethod
    def transposed(input: Sites, geometry: _Geometry, shape: Sequence[int]) -> Rulebook: ...
    @staticmethod
    def onto(input: Sites, output: Sites, geometry: _Geometry, transposed: bool) -> Rulebook: ...
    @property
    def input(self) -> Sites: ...
    @property
    def output(self) -> Sites: ...
    @property
    def kernel(self) -> list[int]: ...
    @property
    def source(self) -> Tensor: ...
    @property
    def target(self) -> Tensor: ...
    def matches(
        self, input: Sites, output: Sites | None, geometry: _Geometry, kind: str, shape: Sequence[int]
    ) -> bool: ...
    def inverse(self) -> Rulebook: ...
    def table(self) -> Tensor: ...

@final
class Operation:
    def __new__(cls, spelling: str) -> Operation: ...
    def run(self, tensors: Sequence[Tensor | None], geometry: Rulebook | Sites | None) -> list[Any]: ...
    def gradients(
        self,
        tensors: Sequence[Tensor | None],
        geometry: Rulebook | Sites | None,
        outputs: Sequence[Tensor | None],
        upstream: Tensor,
    ) -> list[Any]: ...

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
class TrainingGraph:
    def __new__(
        cls, graph: str, tensors: Sequence[tuple[str, Sequence[int]]], momenta: dict[str, float | None]
    ) -> TrainingGraph: ...
    @property
    def readers(self) -> list[int | None]: ...
    def forward(
        self,
        input: Sequence[object],
        tensors: Sequence[Tensor],
        wanted: tuple[bool, Sequence[bool]],
        shared: tuple[Sites, list[Rulebook]] | None,
    ) -> tuple[list[tuple[Tensor, Tensor, list[int]]], Activations]: ...

@final
class Activations:
    @property
    def fewest_rows(self) -> int: ...
    @property
    def holds(self) -> list[bool]: ...
    def backward(
        self, upstream: Sequence[Tensor | None] | None, first: int, listed: Sequence[int], retains: bool
    ) -> list[Tensor | None]: ...

@final
class Fingerprint:
    def __new__(cls, example: Tensor) -> Fingerprint: ...
    def of(self, tensors: Sequence[Tensor]) -> int: ...

def convolve(
    layer: _Layer,
    features: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    autocast: bool,
    norm: FoldedNorm | None,
) -> tuple[Tensor, Tensor]: ...
def convolve_backward(
    layer: _Layer,
    upstream: Tensor,
    features: Tensor | None,
    weight: Tensor | None,
    bias: bool,
    dtype: torch.dtype,
) -> tuple[Tensor | None, Tensor | None, Tensor | None]: ...
def is_transformed() -> bool: ...
def may_fuse() -> bool: ...
def is_plain(module: nn.Module) -> bool: ...
def is_native(features: object) -> bool: ...
def call_adopting(block: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], on_cpu: bool) -> Any: ...
def normalize(norm: nn.Module, features: Tensor, on_cpu: bool) -> Tensor | None: ...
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
