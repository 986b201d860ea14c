"""TorchSparse's names for sparsefold."""

from sparsefold import torchsparse
from sparsefold._aliases import answer_to

# For each module of the front, the modules into which the library divides it.
_PARTS = {
    "nn.functional": "activation conv count crop devoxelize downsample hash pooling query voxelize",
    "nn.modules": "activation conv crop norm pooling",
    "nn.utils": "apply kernel",
    "utils": "utils",
}

answer_to(
    __name__,
    torchsparse,
    {
        **{
            f"{torchsparse.__name__}.{module}": [f"{__name__}.{module}.{part}" for part in parts.split()]
            for module, parts in _PARTS.items()
        },
        torchsparse.nn.functional.conv_config.__name__: [
            f"{__name__}.nn.functional.conv.{part}" for part in ("conv_config", "conv_mode")
        ],
    },
)
