"""What `optimize` made of a model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from .int8 import Int8Report


@dataclass(frozen=True)
class Report:
    """The modules of a model by their paths in it, as of their last calls. The model's own path is `""`."""

    native: dict[str, list[str]] = field(default_factory=dict)
    """Those that run natively, each with the torch operations before, between or after the calls."""

    in_pytorch: dict[str, str] = field(default_factory=dict)
    """Those whose own `forward` runs, each with the reason."""

    int8: Int8Report | None = None
    """What calibration found, if the model runs in int8."""

    splits: dict[str, list[str]] = field(default_factory=dict)
    """Those of `native` that take more than one call, each with the operations that divide it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A report that the first release pickled has no splits.
        vars(self).update({"splits": {}, **state})

    @property
    def whole(self) -> bool:
        """Whether all the model's sparse layers run in one native call."""
        return "" in self.native and "" not in self.splits

    def __str__(self) -> str:
        lines = []
        for path in sorted({*self.native, *self.in_pytorch}):
            if path in self.in_pytorch:
                outcome = f"stays in PyTorch, because {self.in_pytorch[path]}"
            else:
                operations = ", ".join(self.native[path])
                outcome = "is one native call"
                if path in self.splits:
                    outcome = f"is native in segments, divided by {'; '.join(self.splits[path])}"
                outcome += f", with {operations} in PyTorch" if operations else ""
            lines.append(f"{path or 'The model'} {outcome}.")
        lines += [str(self.int8)] if self.int8 else []
        return "\n".join(lines) or "The model has not been called yet."
