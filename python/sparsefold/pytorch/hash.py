"""A table from integer keys to values."""

from __future__ import annotations

import torch
from torch import Tensor

_INTEGERS = (torch.int32, torch.int64)


class HashTable:
    """Maps int32 or int64 keys to 32-bit or 64-bit values, on any device.

    The keys are kept sorted, so the table grows past `max_size` and its order is the same on every run.
    """

    def __init__(
        self, device: torch.device | str, key_dtype: torch.dtype, value_dtype: torch.dtype, max_size: int = -1
    ) -> None:
        if key_dtype not in _INTEGERS:
            raise TypeError(f"key_dtype is {key_dtype}; it must be torch.int32 or torch.int64")
        if value_dtype not in (*_INTEGERS, torch.float32, torch.float64):
            raise TypeError(f"value_dtype is {value_dtype}; it must be a 32-bit or 64-bit integer or float")
        self.key_dtype, self.value_dtype = key_dtype, value_dtype
        self._keys = torch.empty(0, dtype=key_dtype, device=device)
        self._values = torch.empty(0, dtype=value_dtype, device=device)
        self.is_cpu = self._keys.is_cpu

    def insert(self, keys: Tensor, values: Tensor | None = None) -> None:
        """Sets the keys' values, by default to zero. Of equal keys the last wins."""
        if values is None:
            values = self._values.new_zeros(keys.shape)
        self._check(keys, values)
        ordered, order = torch.cat([self._keys, keys]).sort(stable=True)
        last = torch.ones_like(ordered, dtype=torch.bool)
        last[:-1] = ordered[:-1] != ordered[1:]
        self._keys, self._values = ordered[last], torch.cat([self._values, values])[order[last]]

    def query(self, keys: Tensor, values: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The keys' values, written into `values` if that is given, and a mask of the missing keys."""
        if values is None:
            values = self._values.new_zeros(keys.shape)
        self._check(keys, values)
        if not len(self._keys):
            return values, torch.ones_like(keys, dtype=torch.bool)
        slots = torch.searchsorted(self._keys, keys.contiguous()).clamp_(max=len(self._keys) - 1)
        missing = self._keys[slots] != keys
        return values.copy_(values.where(missing, self._values[slots])), missing

    def insert_exist_keys(self, keys: Tensor, values: Tensor) -> Tensor:
        """Sets the values of the keys that are present, and returns a uint8 mask of the others."""
        self._check(keys, values)
        _, missing = self.query(keys)
        self.insert(keys[~missing], values[~missing])
        return missing.to(torch.uint8)

    def assign_arange_(self) -> Tensor:
        """Numbers the keys from zero in ascending order, and returns their count."""
        if self.value_dtype not in _INTEGERS:
            raise TypeError(f"the values are {self.value_dtype}; only integers can number the keys")
        self._values = torch.arange(len(self._keys), dtype=self.value_dtype, device=self._keys.device)
        return self._keys.new_tensor([len(self._keys)])

    def items(self, max_size: int = -1) -> tuple[Tensor, Tensor, Tensor]:
        """The keys in ascending order, at most `max_size` of them, with their values and their count."""
        kept = slice(None if max_size < 0 else max_size)
        keys = self._keys[kept].clone()
        return keys, self._values[kept].clone(), keys.new_tensor([len(keys)])

    def _check(self, keys: Tensor, values: Tensor) -> None:
        for what, given, held in (("keys", keys, self._keys), ("values", values, self._values)):
            if given.dtype != held.dtype:
                raise TypeError(f"the {what} are {given.dtype}; the table holds {held.dtype}")
            if given.device != held.device:
                raise ValueError(f"the {what} are on {given.device}; the table is on {held.device}")
        if keys.ndim != 1 or values.shape != keys.shape:
            raise ValueError(
                f"the keys have shape {list(keys.shape)} and the values {list(values.shape)}; "
                "they must be vectors of one length"
            )
