"""TorchSparse's interface: `import sparsefold.torchsparse as torchsparse`."""

from .._aliases import refuse_others
from ..pytorch import export, optimize
from . import backend, backends, nn, operators, tensor, utils
from ._release import set_version
from .operators import cat, generative_add
from .tensor import PointTensor, SparseTensor
from .utils import collate, quantize  # noqa: F401  (They are attributes of `utils` once loaded.)

__all__ = [
    "PointTensor",
    "SparseTensor",
    "backend",
    "backends",
    "cat",
    "export",
    "generative_add",
    "nn",
    "operators",
    "optimize",
    "set_version",
    "tensor",
    "tune",
    "utils",
]
__getattr__ = refuse_others(__name__, "TorchSparse")


def tune(*args: object, **kwargs: object) -> None:
    """Does nothing, since there are no dataflows to choose from. `sparsefold.tune` tunes the kernels."""
