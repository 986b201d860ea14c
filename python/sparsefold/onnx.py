"""Runs the models of `sparsefold.pytorch.export_onnx` in ONNX Runtime."""

from __future__ import annotations

from typing import Any

from . import _native

__all__ = ["DOMAIN", "OPSET", "register"]

DOMAIN = "org.sparsefold"
"""The domain of sparsefold's nodes."""
OPSET = 1
"""The version of its operator set."""


def register(options: Any, *, device: str | None = None, threads: int | None = None) -> Any:
    """Adds sparsefold's nodes to an `onnxruntime.SessionOptions`, and returns it.

    They belong to the CPU provider, and compute on `device`, such as `"cuda:0"`, or else on the best one.
    `threads` is for the CPU.
    """
    for name, value in ("device", device), ("threads", threads):
        if value is not None:
            options.add_session_config_entry(f"sparsefold.{name}", str(value))
    options.register_custom_ops_library(_native.__file__)
    return options
