"""Which of TorchSparse's releases a program was written for. Coords do not tell, so nothing guesses."""

from __future__ import annotations

import os
import sys

_VERSIONS = {"2.1": "2.1.0", "1.4": "1.4.0"}
_VARIABLE = "SPARSEFOLD_TORCHSPARSE_VERSION"


class Release:
    is_old = False
    """Whether it is 1.4, where the batch index comes last, and a stride does not divide the coords."""


def set_version(version: str) -> None:
    """Follows release "2.1" or "1.4". Call it before making any layer or tensor."""
    short = version.removesuffix(".0")
    if short not in _VERSIONS:
        raise ValueError(
            f'TorchSparse {version!r} is not supported; pass "2.1" or "1.4", or set {_VARIABLE} so'
        )
    Release.is_old = short == "1.4"
    vars(sys.modules[__name__.rpartition(".")[0]])["__version__"] = _VERSIONS[short]


set_version(os.environ.get(_VARIABLE) or "2.1")
