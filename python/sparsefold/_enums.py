"""The enumerations that spconv's constructors take."""

import enum


class ConvAlgo(enum.Enum):
    """spconv's algorithms. Layers accept and keep one, but choose their own kernels."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class Activation(enum.Enum):
    """The activation with which a convolution ends."""

    None_ = 0
    ReLU = 1
    Sigmoid = 2
    LeakyReLU = 3
