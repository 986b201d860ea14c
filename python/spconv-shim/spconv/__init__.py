"""spconv's names for sparsefold."""

import sys

from sparsefold import constants

from .core import ConvAlgo

__all__ = ["SPCONV_VERSION_NUMBERS", "ConvAlgo", "__version__", "constants"]

# Programs parse this as plain numbers, and fall back on older code if it is lower.
__version__ = "2.3.8"
SPCONV_VERSION_NUMBERS = [int(number) for number in __version__.split(".")]

# Programs assign to the settings, so there must be one module under both names.
sys.modules[f"{__name__}.constants"] = constants
