"""A segment's backward pass, as nodes of torch's graph.

A small segment is one node. A large one is a chain of a few *parts*, each of which hands over the gradients
of its own layers. `DistributedDataParallel` can then send those while the earlier layers are at work.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import Function

from .._native import Activations
from .._torch.autograd import bare_apply
from .._torch.internals import retains_graph

# A part costs the host about as much as a layer, and only gradients of this size take longer to send.
_PART_BYTES, _MAX_PARTS = 8 << 20, 4


class Part(NamedTuple):
    first: int
    """The number of its first layer."""
    tensors: list[int]
    """The numbers of the tensors whose gradients it hands over."""


def divide(tensors: Sequence[tuple[int, int, int]]) -> list[Part]:
    """Parts of about equal size, given the number, the layer and the bytes of each tensor that is learnt."""
    total = sum(size for *_, size in tensors)
    share = total / max(1, min(_MAX_PARTS, total // _PART_BYTES))
    parts, done, latest = [Part(0, [])], 0, 0
    for number, layer, size in sorted(tensors, key=lambda tensor: tensor[1]):
        if layer > latest and done >= share * len(parts):
            parts.append(Part(layer, []))
        parts[-1].tensors.append(number)
        done, latest = done + size, layer
    return parts


# From the outputs' gradients, those of the features and of each tensor, by operations that torch records.
Differentiable = Callable[[Sequence["Tensor | None"]], "list[Tensor | None]"]


class Output(NamedTuple):
    features: Tensor
    has_gradient: bool
    is_saved: bool
    """Whether the backward pass reads it."""


class Step:
    """One forward pass of a segment, which its parts share."""

    _outputs: Sequence[Output] = ()
    _saved: Sequence[Tensor] = ()
    recorded: list[Tensor | None] | None = None
    """What `differentiable` gave, during a backward pass that is itself being recorded."""

    def __init__(self, activations: Activations, parts: list[Part], differentiable: Differentiable) -> None:
        self.activations, self.parts = activations, parts
        self.differentiable: Differentiable | None = differentiable

    def record(
        self,
        features: Tensor,
        tensors: Sequence[Tensor],
        outputs: Sequence[Output],
        saved: Sequence[Tensor],
    ) -> Sequence[Tensor]:
        """The outputs, as results of torch's graph. A write to any `saved` tensor fails the backward pass."""
        self._outputs, self._saved = outputs, saved
        link: Any = features
        for part in self.parts:
            link = _apply_part(self, part, link, *[tensors[number] for number in part.tensors])
        self._outputs = self._saved = ()
        return link  # type: ignore[no-any-return]


class _SegmentPart(Function):
    """The first part reads the features. Each other reads an empty result of the part before it."""

    @staticmethod
    def forward(ctx: Any, step: Step, part: Part, link: Tensor, *tensors: Tensor) -> Any:
        ctx.step, ctx.part = step, part
        ctx.set_materialize_grads(False)
        if part is not step.parts[-1]:
            return link.new_empty(0)
        # The activations may hold the outputs themselves, which therefore must not come to hold this node.
        outputs = [(output.features.detach(), output) for output in step._outputs]
        ctx.mark_non_differentiable(*(tensor for tensor, output in outputs if not output.has_gradient))
        ctx.save_for_backward(*step._saved, *(tensor for tensor, output in outputs if output.is_saved))
        return tuple(tensor for tensor, _ in outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        step, part, retains = ctx.step, ctx.part, retains_graph()
        if starts := part is step.parts[-1]:
            # This raises torch's own errors for a tensor that has changed, and for a graph that was freed.
            _ = ctx.saved_tensors
            step.recorded = step.differentiable(upstream) if torch.is_grad_enabled() else None
            step.differentiable = step.differentiable if retains else None
        if step.recorded is None:
            found = step.activations.backward(upstream if starts else None, part.first, part.tensors, retains)
        else:
            is_first, (of_features, *of_tensors) = part is step.parts[0], step.recorded
            found = [of_features if is_first else None, *(of_tensors[number] for number in part.tensors)]
            step.recorded = None if is_first else step.recorded
        return (None, None, *found)


_apply_part = bare_apply(_SegmentPart)
