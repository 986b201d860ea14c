"""How sparse layers find out that `optimize` is recording them."""

from __future__ import annotations

from threading import get_ident
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._optimize.recorder import Recorder

# By thread. It is nearly always empty, so layers test it before they call the function below.
RECORDERS: dict[int, Recorder] = {}


def current_recorder() -> Recorder | None:
    return RECORDERS.get(get_ident())
