"""spconv's settings, and one of sparsefold's. A program may assign to them at any time."""

import os
import sys
from types import ModuleType

from . import _policy

if "SPCONV_FILTER_HWIO" in os.environ:
    raise NotImplementedError(
        "SPCONV_FILTER_HWIO is retired; unset it, and set SPCONV_SAVED_WEIGHT_LAYOUT to RSCK where it was 1 "
        "or to RSKC where it was 0"
    )

SAVED_WEIGHT_LAYOUT: str = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT", "")
"""The layout of the weights in the checkpoints that will be loaded. Empty means KRSC, today's."""

if SAVED_WEIGHT_LAYOUT not in ("", "KRSC", "RSKC", "RSCK"):
    raise ValueError(f"SPCONV_SAVED_WEIGHT_LAYOUT is {SAVED_WEIGHT_LAYOUT!r}; set it to KRSC, RSKC or RSCK")

ALL_WEIGHT_IS_KRSC, FILTER_HWIO = True, False
"""What spconv says of the layout of its weights. Assigning to these has no effect."""

FUSE_BATCH_NORM: bool = True
"""Turning this off leaves every `nn.BatchNorm1d` to torch, in sequences and in blocks."""

SPCONV_ALLOW_TF32: bool = False
"""Lets matrix units round float32 operands to ten bits of mantissa."""

SPCONV_USE_DIRECT_TABLE: bool = True
SPCONV_DO_SORT: bool = True
SPCONV_BWD_SPLITK: list[int] = [1, 2, 4, 8, 16, 32, 64]
"""These three steer spconv's own kernels. They have no effect, since obeying them could only cost time."""

SPCONV_DEBUG_SAVE_PATH: str = os.environ.get("SPCONV_DEBUG_SAVE_PATH", "")
"""A folder in which a convolution that fails saves its problem, for `sparsefold replay`."""


def _publish() -> None:
    """Hands the policy those switches that differ from their defaults."""
    switches = [
        ("tf32", bool(SPCONV_ALLOW_TF32), False),
        ("failure_dir", SPCONV_DEBUG_SAVE_PATH or None, None),
    ]
    _policy.set_switches({name: value for name, value, default in switches if value != default})


class _Switches(ModuleType):
    """Notices assignments, so that no call has to look the switches up."""

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        _publish()


sys.modules[__name__].__class__ = _Switches
_publish()
