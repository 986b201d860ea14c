"""Notices any change to the weights that a program has copied.

No counter of torch's sees every write, so each call hashes the weights' memory. It does so while the device
works on the copy, and a result is used only if the hash is the copy's.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._native import Fingerprint


class Weights:
    """Hashes one program's weights, most of which lie where `example` does."""

    def __init__(self, example: Tensor) -> None:
        self._fingerprint = Fingerprint(example)
        self._gpu = example.device if example.is_cuda else None

    def mark(self) -> torch.cuda.Event | None:
        """The present point of the current stream."""
        return torch.cuda.current_stream(self._gpu).record_event() if self._gpu else None

    def fingerprint(self, tensors: Sequence[Tensor], mark: torch.cuda.Event | None = None) -> int:
        """Given a mark, it is taken beside the work that has been queued since."""
        if mark is None:
            return self._fingerprint.of(tensors)
        side = _side_stream(self._gpu)
        side.wait_event(mark)
        with torch.cuda.stream(side):
            return self._fingerprint.of(tensors)


@functools.cache
def _side_stream(gpu: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(gpu)
