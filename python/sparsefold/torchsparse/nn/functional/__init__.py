"""The layers as functions."""

from ...._aliases import refuse_others
from . import conv_config
from ._convolution import conv3d, spdownsample
from ._points import calc_ti_weights, spcount, spdevoxelize, sphash, sphashquery, spvoxelize
from ._rows import global_avg_pool, global_max_pool, leaky_relu, relu, silu, spcrop
from .conv_config import (
    ConvMode,
    Dataflow,
    get_conv_mode,
    get_downsample_mode,
    get_kmap_mode,
    set_conv_mode,
    set_downsample_mode,
    set_kmap_mode,
)

__all__ = [
    "ConvMode",
    "Dataflow",
    "calc_ti_weights",
    "conv3d",
    "conv_config",
    "get_conv_mode",
    "get_downsample_mode",
    "get_kmap_mode",
    "global_avg_pool",
    "global_max_pool",
    "leaky_relu",
    "relu",
    "set_conv_mode",
    "set_downsample_mode",
    "set_kmap_mode",
    "silu",
    "spcount",
    "spcrop",
    "spdevoxelize",
    "spdownsample",
    "sphash",
    "sphashquery",
    "spvoxelize",
]
__getattr__ = refuse_others(__name__, "torchsparse.nn.functional")
