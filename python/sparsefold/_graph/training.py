"""A partitioned graph that can be trained. Its segments read the model's own tensors at every call."""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, GraphModule, Node

from .._native import TrainingGraph
from .._torch import strays
from .gradients import Output, Step, divide
from .nodes import Refusal, Retreat, describe, fake, is_call, name_of, tensors_in
from .program import Call, Program
from .segment import FLOATS, Constant, Segment, Value
from .tracking import Snapshot
from .verification import Reference


class TrainingProgram(Program):
    is_training = True
    _is_checked = False

    def __init__(self, module: GraphModule, *args: Any, **kwargs: Any) -> None:
        _refuse_collectives_and_checkpoints(module)
        _drop_idle_no_grad(module.graph)
        super().__init__(module, *args, **kwargs)
        partition, tracking = self.partition, self.analysis.tracking
        for node in module.graph.nodes:
            if node.name == partition.last_native.name:
                break
            if is_call(node) and name_of(node) in ("_set_grad_enabled", "detach_"):
                raise Refusal(f"it stops gradients before its last sparse layer, with {describe(node)}")
        self.places = {node: at for at, node in enumerate(self.placeholders)}
        statistics, counts = defaultdict(list), defaultdict(list)
        for node in tracking.statistics:
            statistics[fake(node).dtype, fake(node).device].append(self.places[node])
        for node, batches in tracking.counts.items():
            counts[batches].append(self.places[node])
        self.statistics, self.counts = [*statistics.values()], dict(counts)
        self.segments = [_TrainedSegment(self, segment) for segment in partition.segments]

    @property
    def is_checked(self) -> bool:
        return self._is_checked

    def new_call(self) -> Call:
        return _TrainingCall()

    def only_copied(self) -> list[int]:
        return []

    def with_spare_buffers(self, inputs: Sequence[Any]) -> list[Any]:
        """The inputs, with a copy of each buffer that batch norms write to."""
        written = {at for group in (*self.statistics, *self.counts.values()) for at in group}
        return [each.clone() if at in written else each for at, each in enumerate(inputs)]

    def replayed(self, inputs: Sequence[Any], **replacements: Tensor) -> Reference:
        """The graph, once it has run operation by operation as far as the segments go."""
        reference = Reference(self.reference, self.partition.segments, self.partition.served)
        reference.replacements = replacements
        reference.run_to(self.with_spare_buffers(inputs), self.partition.last_native)
        return reference

    def check(self, inputs: Sequence[Any]) -> None:
        """Compares the segments' results with the graph's, and tries their backward passes."""
        # Autocast would keep its copy of a parameter, with no gradient, for the rest of the call.
        with torch.no_grad():
            reference = self.replayed(
                [each.detach() if isinstance(each, Tensor) else each for each in inputs]
            )
        for trained in self.segments:
            tensors, input = (
                trained.tensors(self, self.with_spare_buffers(inputs)),
                reference.input_of(trained.segment),
            )
            wanted = (
                fake(trained.segment.features).requires_grad,
                [each.requires_grad for each in tensors],
                (),
            )
            try:
                results, activations = trained.graph.forward(input, tensors, wanted, None)
                reference.check(trained.segment, dict(zip(trained.outputs, results)), input[0].is_cuda)
                activations.backward([features for features, *_ in results], 0, [], False)
            except ValueError as error:
                raise Refusal(str(error)) from None
        self._is_checked = True


def _refuse_collectives_and_checkpoints(module: GraphModule) -> None:
    graphs = (each.graph for each in module.modules() if isinstance(each, GraphModule))
    for node in (node for graph in graphs for node in graph.nodes if is_call(node)):
        # A rank that has no rows runs the model's own `forward`, and all must make the same exchanges.
        if "c10d" in name_of(node) or "torch.distributed" in str(getattr(node.target, "__module__", "")):
            raise Refusal(f"it talks to other ranks, in {describe(node)}")
        if "checkpoint" in name_of(node):
            raise Refusal(f"it has a checkpoint, in {describe(node)}")


def _drop_idle_no_grad(graph: Graph) -> None:
    """Removes each `torch.no_grad()` in which nothing has a gradient, such as one around work on indices."""
    calls = [node for node in graph.nodes if is_call(node)]
    # After these, a traced tensor no longer shows whether it once had a gradient.
    if any(name_of(node) in ("detach_", "requires_grad_") for node in calls):
        return
    switches: list[Node] = []
    is_idle = True
    for node in calls:
        if name_of(node) == "_set_grad_enabled":
            switches.append(node)
            if node.args[0]:
                for switch in switches if is_idle else ():
                    graph.erase_node(switch)
                switches, is_idle = [], True
        elif switches:
            is_idle &= not any(each.requires_grad for each in tensors_in([*map(fake, node.all_input_nodes)]))


class _TrainingCall(Call):
    program: TrainingProgram

    def run(self, program: Program, inputs: Sequence[Any]) -> Any:
        assert isinstance(program, TrainingProgram)
        self.program, self.inputs = program, inputs
        if not program.is_checked:
            program.check(inputs)
        snapshot = Snapshot([[inputs[at] for at in group] for group in program.statistics])
        try:
            return program.partition.forward(self, inputs)
        except BaseException:
            if not self.is_committed:
                snapshot.restore()
            raise

    def run_segment(self, number: int, features: Tensor, coords: Tensor, grid: list[int]) -> Any:
        program, trained = self.program, self.program.segments[number]
        shared = program.enter(number, coords, grid)
        tensors = trained.tensors(program, self.inputs)
        wanted = features.requires_grad, [tensor.requires_grad for tensor in tensors], trained.stops
        results, activations = trained.graph.forward((features, coords, grid), tensors, wanted, shared)
        if not self.passes_guards() or activations.fewest_rows < program.partition.least_rows:
            raise Retreat
        for layer in () if number else program.may_lose_rows:
            strays.check(layer, coords, grid)
        if not (wanted[0] or any(wanted[1])):
            return results

        holds_features, *holds = activations.holds
        outputs = [
            Output(
                result.clone() if is_held and may_change else result, has_gradient, is_held and not may_change
            )
            for (result, *_), is_held, may_change, has_gradient in zip(
                results, holds, trained.may_change, trained.have_gradients
            )
        ]
        saved = [tensors[at] for at in trained.unchanging] + [features] * holds_features
        tensors += [self.inputs[at] for at in trained.indirect]
        again = functools.partial(
            trained.recorded_gradients, program, self.inputs, features, _autocast_of(features)
        )
        recorded = Step(activations, trained.parts, again).record(features, tensors, outputs, saved)
        return [(output, indices) for output, (_, indices, _) in zip(recorded, results)]

    def commit(self) -> None:
        super().commit()
        for batches, places in self.program.counts.items():
            torch._foreach_add_([self.inputs[at] for at in places], batches)


def _autocast_of(features: Tensor) -> tuple[str, torch.dtype, bool]:
    kind = features.device.type
    return kind, torch.get_autocast_dtype(kind), torch.is_autocast_enabled(kind)


class _TrainedSegment:
    """A segment's native graph, and where its tensors come from.

    A tensor that only needs a reshape or autocast's cast is read where it is. PyTorch computes any other at
    every call, and so takes its gradient back to the model's *indirect* tensors.
    """

    def __init__(self, program: TrainingProgram, segment: Segment) -> None:
        self.segment, self.outputs = segment, program.partition.outputs[segment]
        self._device = fake(segment.features).device
        layers, served = segment.needed(self.outputs), program.partition.served
        spellings = {layer: (layer.kind, {**layer.fields}) for layer in layers}
        momenta = {
            layer: fields.pop("momentum") for layer, (_, fields) in spellings.items() if "momentum" in fields
        }
        # A norm that PyTorch runs too has its statistics moved there.
        for node in program.analysis.tracking.norms & program.partition.in_torch:
            if (layer := program.analysis.forms.get(node)) in momenta:
                momenta[layer] = None
        description, named = segment.describe(
            {str(at): value for at, value in enumerate(self.outputs)}, spellings
        )
        names = {constant: name for name, constant in named.items()}
        try:
            self.graph = TrainingGraph(
                description,
                [(name, constant.shape) for name, constant in named.items()],
                {names[layer.fields["mean"]]: momentum for layer, momentum in momenta.items()},
            )
        except ValueError as error:
            raise Refusal(str(error)) from None

        constants: list[Constant] = [*named.values()]
        readers = {
            field: layer for layer in layers for field in layer.fields.values() if isinstance(field, Constant)
        }
        inputs = [self._input_for(constant, readers[constant]) for constant in constants]
        # For each tensor, the number of the graph's input that it is.
        self._places = [program.places.get(node) if node else None for node in inputs]
        self._computed = {at: constant for at, constant in enumerate(constants) if self._places[at] is None}
        self._fixed: dict[int, Tensor] = {}
        sources = {source for constant in self._computed.values() for source in constant.sources}
        self.indirect = sorted(program.places[source] for source in sources if fake(source).requires_grad)
        self.unchanging = [
            at for at, node in enumerate(inputs) if node not in program.analysis.tracking.statistics
        ]
        learnt = [
            (at, layer, 4 * math.prod(constant.shape))
            for at, (constant, layer) in enumerate(zip(constants, self.graph.readers))
            if layer is not None and any(fake(source).requires_grad for source in constant.sources)
        ]
        self.parts = divide(learnt + [(len(constants) + at, 0, 0) for at in range(len(self.indirect))])
        self.stops = [part.first for part in self.parts]

        # The first node that has each output's features. An output that gives only its indices has none.
        self._nodes = [
            next((node for node in served if served[node] is value and fake(node).is_floating_point()), None)
            for value in self.outputs
        ]
        self.have_gradients = [node is not None and fake(node).requires_grad for node in self._nodes]
        # A program may write to an output that torch's own operations would not have saved.
        saved = {layer.inputs[0] for layer in layers if layer.kind in ("convolution", "batch_norm")}
        self.may_change = [value.kind != "relu" and value not in saved for value in self.outputs]

    def _input_for(self, constant: Constant, layer: Value) -> Node | None:
        """The graph's input that a layer can read in place of a constant."""
        node: Any = constant.elements
        while node is not None and is_call(node):
            name, result, operand = name_of(node), fake(node), fake(node.args[0]) if node.args else None
            is_reshape = name in ("view", "reshape") and result.dtype == operand.dtype  # type: ignore[union-attr]
            is_cast = name == "to" and layer.kind == "convolution" and result.dtype == layer.dtype
            node = node.args[0] if is_reshape or is_cast else None
        fits = node is not None and fake(node).dtype in FLOATS and fake(node).device == self._device
        return node if fits else None

    def tensors(self, program: TrainingProgram, inputs: Sequence[Any]) -> list[Tensor]:
        """What the native graph reads in a call that has these inputs."""
        tensors: list[Any] = [None if at is None else inputs[at] for at in self._places]
        known = dict(zip(program.placeholders, inputs)) if len(self._fixed) < len(self._computed) else {}
        evaluate = functools.partial(program.analysis.evaluate, inputs=known)
        for at, constant in self._computed.items():
            tensor = self._fixed.get(at)
            if tensor is None:
                tensor = constant.compute(evaluate)
                tensor = tensor.to(self._device, tensor.dtype if tensor.dtype in FLOATS else torch.float32)
                tensor = tensor.contiguous()
                if not constant.sources:
                    self._fixed[at] = tensor
            tensors[at] = tensor
        return tensors

    def recorded_gradients(
        self,
        program: TrainingProgram,
        inputs: Sequence[Any],
        features: Tensor,
        autocast: tuple[str, torch.dtype, bool],
        upstream: Sequence[Tensor | None],
    ) -> list[Tensor | None]:
        """For a gradient of a gradient: those of the features and the tensors, from the traced operations."""
        if self.segment.features in program.analysis.writes:
            raise RuntimeError(
                f"a gradient of a gradient cannot pass {describe(self.segment.features)} in an optimised "
                "model; do that operation out of place, or call the model itself"
            )
        # Each of the model's tensors gets its whole gradient at one of the places where a part reads it.
        places = [*self._places, *self.indirect]
        numbers = {places[number]: number for part in self.parts for number in part.tensors}
        # The gradient of a view leaves out the other uses of a tensor.
        views = {at: inputs[at].view_as(inputs[at]) for at in numbers if at is not None}
        features = features.clone()
        with torch.autocast(*autocast):
            given = [views.get(at, each) for at, each in enumerate(inputs)]
            reference = program.replayed(given, **{self.segment.features.name: features})
        pairs = [
            (reference.result_of(node), each)
            for node, each in zip(self._nodes, upstream)
            if node and each is not None
        ]
        wanted = {1 + numbers[at]: view for at, view in views.items()}
        wanted.update({0: features} if features.requires_grad else {})
        found: Sequence[Tensor | None] = ()
        if pairs:
            results, gradients = zip(*pairs)
            found = torch.autograd.grad(
                results, [*wanted.values()], gradients, create_graph=True, allow_unused=True
            )
        return [*map(dict(zip(wanted, found)).get, range(1 + len(places)))]
