"""spconv's settings. A program may assign to them at any time."""

import os

if "SPCONV_FILTER_HWIO" in os.environ:
    raise NotImplementedError(
        "SPCONV_FILTER_HWIO is retired; unset it, and set SPCONV_SAVED_WEIGHT_LAYOUT to RSCK where it was 1 "
        "or to RSKC where it was 0"
    )

SAVED_WEIGHT_LAYOUT: str = os.environ.get("SPCONV_SAVED_WEIGHT_LAYOUT", "")
"""The layout of the weights in the checkpoints that will be loaded. Empty means KRSC, today's."""

if SAVED_WEIGHT_LAYOUT not in ("", "KRSC", "RSKC", "RSCK"):
    raise ValueError(f"SPCONV_SAVED_WEIGHT_LAYOUT is {SAVED_WEIGHT_LAYOUT!r}; set it to KRSC, RSKC or RSCK")

SPCONV_ALLOW_TF32: bool = False
"""Lets matrix units round float32 operands to ten bits of mantissa."""

SPCONV_USE_DIRECT_TABLE: bool = True
"""Has no effect: a strided layer's rows are always sorted, which is what turning this off asks for."""
