"""The enumeration of spconv's algorithms."""

from sparsefold._enums import ConvAlgo

__all__ = ["ConvAlgo"]
