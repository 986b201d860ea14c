"""FlexGEMM's interface: `import sparsefold.flex_gemm as flex_gemm`."""

from .._aliases import refuse_others
from ..pytorch import export, optimize
from . import ops

__all__ = ["export", "ops", "optimize"]
__getattr__ = refuse_others(__name__, "FlexGEMM")
