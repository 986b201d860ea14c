"""A partitioned graph that can be run."""

from __future__ import annotations

import copy
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from .._native import Network, Rulebook, Sites
from .._torch import strays
from .._torch.operators import attached
from .._torch.staging import Hasher
from .analysis import Analysis
from .int8 import Int8, Int8Report, quantize
from .moves import assumes_rows_within_grid
from .nodes import Refusal, Retreat
from .partition import Partition
from .segment import is_lattice
from .verification import Reference, RunRefused

# Weights that change before this many calls in a row are read where they are, until they rest.
_MAX_REBUILDS = 3


class Options(NamedTuple):
    """The keywords of `optimize`."""

    device: str | None = None
    int8: Int8 | None = None
    row_bound: int | None = None
    dtype: torch.dtype | None = None


class _Stale(Exception):
    pass


class Built(NamedTuple):
    """The native networks, and the weights that they copied."""

    networks: list[Network]
    hasher: Hasher
    fingerprint: int
    int8: Int8Report | None


class Call:
    """One run of a program. The partitioned graph calls `run_segment` and `commit`."""

    program: Program
    built: Built
    inputs: Sequence[Any]
    scope: dict[str, Any]
    """The arguments of Dynamo's function."""
    guards: Callable[[], bool] | None = None
    """Dynamo's guards, while they have yet to be checked."""
    is_missed = is_committed = is_refused_scan = _has_rebuilt = False
    _coords: Tensor | None = None

    def passes_guards(self) -> bool:
        if self.guards is not None:
            self.is_missed, self.guards = not self.guards(), None
        return not self.is_missed

    def run(self, program: Program, inputs: Sequence[Any]) -> Any:
        self.program, self.inputs = program, inputs
        self.built = program.built or program.build(self._all_inputs())
        try:
            return program.partition.forward(self, inputs)
        except _Stale:
            self.built, self._has_rebuilt = program.rebuild(self._all_inputs()), True
        return program.partition.forward(self, inputs)

    def run_segment(self, number: int, features: Tensor, coords: Tensor, grid: list[int]) -> Any:
        program, network = self.program, self.built.networks[number]
        # The first segment checks everything that the call assumes, while the device works.
        check = None
        if not (number or self._has_rebuilt):
            check = functools.partial(self._is_current, coords, grid)
        shared = program.enter(number, coords, grid)
        try:
            results = network.run(features, coords, grid, shared, check)
        except ValueError:
            self.is_refused_scan = program.options.row_bound is not None
            raise
        if results is None:
            raise Retreat if self.is_missed else _Stale
        outputs, fewest_rows = results
        if fewest_rows < program.partition.least_rows:
            raise Retreat
        if program.options.dtype is None:
            return outputs
        return [(output[0].to(dtype), output[1]) for output, dtype in zip(outputs, program.dtypes[number])]

    def _is_current(self, coords: Tensor, grid: list[int]) -> bool:
        if not self.passes_guards():
            return False
        if self.program.partition.copies_coords_late:
            self._coords = coords.clone(memory_format=torch.contiguous_format)
        for layer in self.program.may_lose_rows:
            strays.check(layer, coords, grid)
        return self.program.has_weights_of(self.built, self._all_inputs())

    def _all_inputs(self) -> list[Any]:
        """The graph's inputs, with the weights in place of their fillers."""
        inputs, (places, look_up) = [*self.inputs], self.program.postponed
        for at, weight in zip(places, look_up(self.scope)):
            inputs[at] = weight
        return inputs

    def private_coords(self, indices: Tensor) -> Tensor:
        """A copy of the first segment's indices, which was made while the device worked if possible."""
        return indices.clone(memory_format=torch.contiguous_format) if self._coords is None else self._coords

    def commit(self) -> None:
        self.is_committed = True


def _lie_within(coords: Tensor, grid: list[int]) -> bool:
    # Only the batch of a lattice has bounds.
    coords, grid = (coords, grid) if grid[1] else (coords[:, :1], grid[:1])
    return bool(((coords >= 0) & (coords < coords.new_tensor(grid))).all())


class Capture(Call):
    """A call that ends at its first segment, and keeps what that would read."""

    def __init__(self, builds: bool) -> None:
        self.builds = builds
        self.captured: list[Any] | None = None

    def run(self, program: Program, inputs: Sequence[Any]) -> Any:
        if self.builds:
            self.program, self.inputs = program, inputs
            program.build(self._all_inputs())
        return program.partition.forward(self, inputs)

    def run_segment(self, number: int, features: Tensor, coords: Tensor, grid: list[int]) -> Any:
        self.captured = [features, coords, grid]
        raise Retreat


class Program:
    """A traced graph as native calls. It holds none of the model's tensors, which are among its inputs.

    `paths` has, for each input, its path in the model if it is one of those. `calibration` gives what each of
    the int8 scans brings to the native call.
    """

    postponed: tuple[list[int], Callable[[dict[str, Any]], list[Any]]]
    """The inputs for which a call gets a filler, and a function of its scope that gives them."""

    is_training = False

    def __init__(
        self,
        module: GraphModule,
        paths: Sequence[str | None],
        options: Options,
        shares_rulebooks: bool,
        calibration: Callable[[], list[list[Any]]],
    ) -> None:
        self.reference, self.options, self.calibration = module, options, calibration
        graph = copy_graph(module)
        self.placeholders = [node for node in graph.nodes if node.op == "placeholder"]
        weights = {node: path for node, path in zip(self.placeholders, paths) if path is not None}
        attributes = {node: _attribute(module, node) for node in graph.nodes if node.op == "get_attr"}
        literals = {node: held for node, held in attributes.items() if type(held) is Tensor}
        self.analysis = Analysis(graph, weights, literals, is_training=self.is_training)
        self.partition = partition = Partition(module, self.analysis, shares_rulebooks)
        self.shares_rulebooks = partition.shares_rulebooks and options.device is None
        self.operations, self.splits = partition.operations(), partition.splits()
        if options.int8 and self.splits:
            raise Refusal(f"it is not one native call, but is divided by {self.splits[0]}")
        outputs = [partition.outputs[segment] for segment in partition.segments]
        self.dtypes = [[value.dtype for value in values] for values in outputs]
        self.needs_rows_within = [
            any(map(assumes_rows_within_grid, segment.needed(values)))
            for segment, values in zip(partition.segments, outputs)
        ]
        first = partition.segments[0]
        layers = [] if first.level and is_lattice(first.level.grid) else first.needed(outputs[0])
        readers = [layer for layer in layers if layer.inputs[0].level is first.level]
        self.may_lose_rows = {strays.DENSE for layer in readers if layer.dense_axes}
        self.may_lose_rows |= {
            strays.RESAMPLING for layer in readers if layer.own_level and layer.own_level.geometry
        }
        sources = set().union(*(segment.sources(outputs) for segment, outputs in partition.outputs.items()))
        self.watched = [at for at, node in enumerate(self.placeholders) if node in sources]
        self.built: Built | None = None
        self._lock = threading.Lock()
        self._latest, self._changes = 0, 0

    @property
    def is_checked(self) -> bool:
        """Whether its segments have given the graph's results."""
        return self.built is not None

    def new_call(self) -> Call:
        return Call()

    def enter(self, number: int, coords: Tensor, grid: list[int]) -> tuple[Sites, list[Rulebook]] | None:
        """Checks the coords that a segment is about to read, and gives the rulebooks that it shares."""
        if self.needs_rows_within[number] and not _lie_within(coords, grid):
            raise Retreat
        return attached(coords, grid) if self.shares_rulebooks else None

    def only_copied(self) -> list[int]:
        """The numbers of the inputs that the partitioned graph does not read."""
        return [at for at in self.watched if self.placeholders[at] not in self.partition.in_torch]

    def has_weights_of(self, built: Built, inputs: Sequence[Any]) -> bool:
        """No counter of torch's sees every write, so this hashes the weights' memory."""
        # A graph that is being captured cannot wait for the hash.
        if is_capturing():
            return True
        found = built.hasher.of([inputs[at] for at in self.watched])
        self._changes = 0 if found in (self._latest, built.fingerprint) else self._changes + 1
        self._latest = found
        return found == built.fingerprint

    def rebuild(self, inputs: Sequence[Any]) -> Built:
        if self._changes > _MAX_REBUILDS and not self.options.int8:
            raise Retreat
        return self.build(inputs)

    def build(self, inputs: Sequence[Any]) -> Built:
        """Copies the weights into new networks, and checks those on these inputs."""
        with self._lock:
            partition, watched = self.partition, [inputs[at] for at in self.watched]
            hasher = Hasher(watched)
            fingerprint = hasher.of(watched)
            # Another thread may have done so meanwhile.
            if self.built is not None and self.built.fingerprint == fingerprint:
                return self.built
            evaluate = functools.partial(self.analysis.evaluate, inputs=dict(zip(self.placeholders, inputs)))
            reference = Reference(self.reference, partition.segments, partition.served)
            reference.run_to(inputs, partition.last_native)
            networks, report = [], None
            for segment in partition.segments:
                outputs = {str(at): value for at, value in enumerate(partition.outputs[segment])}
                device, int8, row_bound, dtype = self.options
                place = functools.partial(Network, device=device, row_bound=row_bound)
                try:
                    model, network = reference.checked_model(segment, outputs, evaluate, place, dtype)
                    if int8:
                        model, report = quantize(model, self.calibration(), int8.keep)
                        network = place(model, reference.input_of(segment)[0])
                except ValueError as error:
                    if row_bound and isinstance(error, RunRefused):
                        raise ScanRefused(ValueError(*error.args)) from None
                    raise Refusal(str(error)) from None
                networks.append(network)
            self.built = Built(networks, hasher, fingerprint, report)
            return self.built


class ScanRefused(Exception):
    """Carries the error for a scan that is past a fixed bound."""


def copy_graph(module: GraphModule) -> torch.fx.Graph:
    """A graph with the same nodes, under the same names, for the analysis to edit."""
    graph = copy.deepcopy(module.graph)
    for node, original in zip(graph.nodes, module.graph.nodes):
        node.name = original.name
    return graph


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def _attribute(module: GraphModule, node: Node) -> Any:
    return functools.reduce(getattr, str(node.target).split("."), module)
