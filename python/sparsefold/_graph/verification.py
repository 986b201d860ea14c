"""Compares a segment's results with those of the operations that it replaces."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from .._native import Model, Network, Sites
from .nodes import ASSERTIONS, Refusal, Retreat, describe, name_of
from .segment import Evaluate, Segment, Value

# The largest difference, as a share of the largest value, that a deep network's rounding explains.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 6e-2}
# Rounding can carry a score across a threshold. That adds or removes a row, and changes its neighbours.
_MOST_FLIPPED = 0.02
# A narrower type that the user asks for may differ from the model's own by this many times its tolerance.
_NARROWING = 10


class RunRefused(ValueError):
    """A network refused an input that the graph took."""


class _Finished(Exception):
    pass


class Reference(Interpreter):
    """Runs a graph operation by operation, and keeps what its segments read and what they are to make.

    `served` has the value that stands for each such node. A graph's copy shares its nodes' names.
    """

    def __init__(self, module: GraphModule, segments: Sequence[Segment], served: dict[Node, Value]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.served = served
        coords = (value.level.coords for value in served.values() if value.level)
        self._made: dict[str, Any] = dict.fromkeys(node.name for node in (*served, *filter(None, coords)))
        self._starts = {segment.start.name: segment for segment in segments if segment.start}
        # A segment reads its input at its first sparse layer, which may be after the graph's last use of it.
        self._operands: dict[str, Any] = dict.fromkeys(
            each.name for segment in segments for each in segment.operands() if isinstance(each, Node)
        )
        self._inputs: dict[Segment, list[Any]] = {}
        self._last: Node | None = None
        # Tensors that take the place of some nodes' results, by the nodes' names.
        self.replacements: dict[str, Tensor] = {}

    def run_to(self, inputs: Sequence[Any], last: Node | None) -> None:
        self._last = last
        try:
            self.run(*inputs, enable_io_processing=False)
        except _Finished:
            pass
        finally:
            self.env, self._operands = {}, {}

    def run_node(self, node: Node) -> Any:
        if segment := self._starts.get(node.name):
            operands = segment.operands()
            features, coords, *grid = (self._operands[x.name] if isinstance(x, Node) else x for x in operands)
            self._inputs[segment] = [features.clone(), coords.clone(), grid]
        try:
            result = self.replacements.get(node.name, super().run_node(node))
        except RuntimeError as error:
            # The graph may assume what this input lacks, such as a row on every level.
            raise Retreat if name_of(node) in ASSERTIONS else error from None
        if node.name in self._operands:
            self._operands[node.name] = result
        if node.name in self._made:
            # A later operation may write to it.
            self._made[node.name] = result.clone()
        if self._last and node.name == self._last.name:
            raise _Finished
        return result

    def input_of(self, segment: Segment) -> list[Any]:
        """The features, coords and grid."""
        return self._inputs[segment]

    def result_of(self, node: Node) -> Tensor:
        """The tensor of a served node."""
        return self._made[node.name]  # type: ignore[no-any-return]

    def checked_model(
        self,
        segment: Segment,
        outputs: dict[str, Value],
        evaluate: Evaluate,
        place: Callable[[Model, Tensor], Network],
        dtype: torch.dtype | None,
        **entries: Any,
    ) -> tuple[Model, Network]:
        """A segment's model, and the network that `place` makes, once that gives the right results."""
        # The graph's own types come first, since a narrower one could hide a wrong layer in its rounding.
        for narrowed in dict.fromkeys([None, dtype]):
            model = segment.model(outputs, evaluate, narrowed, **entries)
            network = place(model, self.input_of(segment)[0])
            results = dict(zip(outputs.values(), self._run_network(network, segment)))
            self.check(segment, results, network.allows_tf32(), narrowed)
        return model, network

    def check(
        self,
        segment: Segment,
        results: dict[Value, Any],
        allows_tf32: bool,
        narrowed: torch.dtype | None = None,
    ) -> None:
        """Refuses a segment's native outputs unless they are the graph's."""
        layers = segment.needed(results)
        may_flip = any(layer.kind == "prune" for layer in layers)
        dtypes = {value.dtype for layer in layers for value in (layer, *layer.inputs)}
        # TF32 has the mantissa of float16.
        may_use_tf32 = allows_tf32 or torch.get_float32_matmul_precision() != "highest"
        tolerance = max(TOLERANCES[each] for each in dtypes | ({torch.float16} if may_use_tf32 else set()))
        tolerance = max(tolerance, _NARROWING * TOLERANCES[narrowed]) if narrowed else tolerance
        for node, value in self.served.items():
            if value in results and not self._matches(node, value, results[value], tolerance, may_flip):
                what = f"the native {narrowed} result" if narrowed else "the native result"
                raise Refusal(f"{what} of {describe(node)} differs from PyTorch's by more than rounding")

    def _run_network(self, network: Network, segment: Segment) -> list[Any]:
        try:
            ran = network.run(*self.input_of(segment))
        except ValueError as error:
            raise RunRefused(*error.args) from None
        assert ran is not None
        return ran[0]

    def _matches(self, node: Node, value: Value, result: Any, tolerance: float, may_flip: bool) -> bool:
        """Whether a native output has a node's tensor, on the right sites."""
        (features, indices, shape), expected = result, self._made[node.name]
        if not expected.is_floating_point():
            return agree(indices, expected, tolerance, may_flip)
        if value.dense_axes or not (value.level and value.level.coords):
            return agree(features, expected, tolerance, may_flip)
        coords = self._made[value.level.coords.name]
        if may_flip and not torch.equal(indices, coords):
            ours, theirs = _common_rows(indices, coords, shape, self.input_of(value.segment)[2][0])
            features, expected = features[ours], expected[theirs]
        return agree(indices, coords, 0, may_flip) and agree(features, expected, tolerance, may_flip)


def agree(found: Tensor, expected: Tensor, tolerance: float, may_flip: bool = False) -> bool:
    """Whether two results differ by no more than rounding."""
    if may_flip and found.ndim == 2 and found.shape != expected.shape:
        return abs(len(found) - len(expected)) <= 1 + _MOST_FLIPPED * len(expected)
    if found.shape != expected.shape:
        return False
    if not expected.is_floating_point():
        return may_flip or torch.equal(found, expected)
    if not expected.numel():
        return True
    # A fused layer may keep what overflows or underflows between two plain ones.
    is_finite, underflow = expected.isfinite(), torch.finfo(expected.dtype).tiny
    found, expected = (tensor.float().where(is_finite, 0) for tensor in (found, expected))
    is_near = (found - expected).abs_() <= tolerance * expected.abs().max() + underflow
    return bool(is_near.float().mean() >= 1 - 5 * _MOST_FLIPPED if may_flip else is_near.all())


def _common_rows(found: Tensor, expected: Tensor, shape: list[int], batch: int) -> tuple[Tensor, Tensor]:
    """Of two tensors of indices, the numbers of the rows that both have."""
    places = Sites.of(found, shape, batch, None).locate(Sites.of(expected, shape, batch, None))
    return places[places >= 0], (places >= 0).nonzero()[:, 0]
