"""MinkowskiEngine's names for sparsefold."""

from sparsefold import minkowski
from sparsefold._aliases import answer_to

_PARTS = """
    Broadcast ChannelwiseConvolution Common Convolution CoordinateManager Interpolation KernelGenerator
    Network Nonlinearity Normalization Ops Pooling Pruning SparseTensor Tensor TensorField Union
"""
_MODULES = [f"Minkowski{part}" for part in _PARTS.split()]

# The library puts its own folder on the path, so programs also import its modules by their bare names.
answer_to(
    __name__,
    minkowski,
    {
        minkowski.__name__: [
            *_MODULES,
            *(f"{__name__}.{module}" for module in _MODULES),
            "MinkowskiEngineBackend",
            "MinkowskiEngineBackend._C",
        ],
        minkowski.MinkowskiFunctional.__name__: ["MinkowskiFunctional", f"{__name__}.MinkowskiFunctional"],
        minkowski.utils.__name__: [
            f"{__name__}.utils.{part}" for part in ("collation", "gradcheck", "init", "quantization")
        ],
    },
)
