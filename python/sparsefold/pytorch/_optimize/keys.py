"""The `indice_dict` of a native call's results.

The call keeps no rulebook. If a later layer asks for one, it is built again from the input's indices.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ..._native import Rulebook, Sites
from .._rulebooks import IndiceData
from ..ops import get_deconv_output_size


@dataclass(eq=False)
class Resampling:
    """How a strided or transposed layer made its sites. `None` stands for the input's."""

    source: Resampling | None
    geometry: tuple[list[int], ...]
    # A transposed layer has one.
    output_padding: list[int] | None


@dataclass(eq=False)
class Filing:
    """What a layer files under its key, whatever the input."""

    input: Resampling | None
    output: Resampling | None
    fields: dict[str, Any]


class Levels:
    """The sites of one call. `returned` has the indices that the call gave out."""

    def __init__(self, indices: Tensor, shape: list[int], batch: int, returned: dict[Any, Tensor]) -> None:
        self.input, self.shape, self.batch, self.returned = indices, shape, batch, returned
        # A tensor that was made in inference mode counts no versions, so only a copy can be trusted.
        self.coords, self.version = (
            (indices.clone(), -1) if indices.is_inference() else (indices, indices._version)
        )
        self.rulebooks: dict[Resampling, Rulebook] = {}

    def indices(self, level: Resampling | None) -> Tensor:
        if level is None:
            return self.input
        return self.returned[level] if level in self.returned else self.sites(level).indices

    def is_unchanged(self, level: Resampling | None) -> bool:
        indices = self.indices(level)
        return not indices.is_inference() and indices._version == (self.version if level is None else 0)

    def sites(self, level: Resampling | None) -> Sites:
        if level is not None:
            return self.rulebook(level).output
        if self.version >= 0 and not self.is_unchanged(None):
            raise RuntimeError(
                "this indice_key comes from an optimised model whose input's indices have since been changed "
                "in place; give the model a clone of them"
            )
        return Sites.of(self.coords, self.shape, self.batch, None)

    def rulebook(self, level: Resampling) -> Rulebook:
        if level not in self.rulebooks:
            sites = self.sites(level.source)
            if level.output_padding is None:
                self.rulebooks[level] = Rulebook.strided(sites, level.geometry)
            else:
                kernel, stride, padding, dilation = level.geometry
                shape = get_deconv_output_size(
                    sites.shape, kernel, stride, padding, dilation, level.output_padding
                )
                self.rulebooks[level] = Rulebook.transposed(sites, level.geometry, shape)
        return self.rulebooks[level]


class DeferredIndiceData(IndiceData):
    """An entry that works out each of its fields when it is first read."""

    def __init__(self, levels: Levels, filing: Filing) -> None:
        self._levels, self._filing = levels, filing

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        levels, filing = self._levels, self._filing
        level = filing.output if name.startswith("out_") else filing.input
        value: Any
        if name in ("indices", "out_indices"):
            value = levels.indices(level)
        elif name in ("spatial_shape", "out_spatial_shape"):
            value = [*levels.shape] if level is None else levels.sites(level).shape
        elif name == "batch_size":
            value = levels.batch
        elif name in filing.fields:
            value = filing.fields[name]
        else:
            raise AttributeError(name)
        setattr(self, name, value)
        return value

    def _restore(self) -> Rulebook:
        output = self._filing.output
        if self.is_subm or output is None:
            self._rulebook = Rulebook.submanifold(self._levels.sites(output), self._geometry())
        else:
            self._rulebook = self._levels.rulebook(output)
        return self._rulebook

    def _describes(self, indices: Tensor, shape: list[int], batch: int) -> bool:
        return self.indices is indices and self._levels.is_unchanged(self._filing.input)

    def __reduce_ex__(self, protocol: Any) -> Any:
        names = "indices", "out_indices", "spatial_shape", "out_spatial_shape", "batch_size"
        return (
            object.__new__,
            (IndiceData,),
            {name: getattr(self, name) for name in (*names, *self._filing.fields)},
        )


def is_reusable(entry: Any, indices: Tensor, shape: list[int], batch: int, window: list[list[int]]) -> bool:
    """Whether an argument's entry holds the rulebook that a submanifold layer would build anyway."""
    return (
        entry.is_subm and [entry.ksize, entry.dilation] == window and entry._describes(indices, shape, batch)
    )
