"""The settings of convolutions. Only `kmap_mode` and `downsample_mode` matter: they decide on the sites."""

from __future__ import annotations

import enum
from typing import Any


class Dataflow(enum.Enum):
    ImplicitGEMM = 0
    GatherScatter = 1
    FetchOnDemand = 2
    CodedCSR = 3


class ConvMode(enum.Enum):
    mode0 = 0
    mode1 = 1
    mode2 = 2


class AttributeDict(dict[str, Any]):
    """A dictionary whose items are attributes too."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def copy(self) -> AttributeDict:
        return AttributeDict(self)


_DEFAULT = AttributeDict(
    dataflow=Dataflow.ImplicitGEMM,
    ifsort=False,
    kmap_mode="hashmap_on_the_fly",
    downsample_mode="spconv",
    split_mask_num=1,
    split_mask_num_bwd=3,
    epsilon=0.0,
    mm_thresh=0,
    FOD_fusion=True,
)


class _Global:
    config: Any = None
    # The library's convolutions do not read these three either.
    conv_mode = ConvMode.mode0
    kmap_mode = "hashmap_on_the_fly"
    downsample_mode = "spconv"


def get_default_conv_config(conv_mode: Any = None, training: bool = False) -> AttributeDict:
    """The defaults themselves, so that a change to them holds for every layer."""
    return _DEFAULT


def get_global_conv_config() -> Any:
    return _Global.config


def set_global_conv_config(conv_config: Any) -> None:
    _Global.config = conv_config


def clear_global_conv_config() -> None:
    _Global.config = None


def modes(config: Any) -> tuple[bool, bool]:
    """For a layer's own settings or None: whether the `kmap_mode` is `hashmap`, and that always floors."""
    config = config if config is not None else _Global.config if _Global.config is not None else _DEFAULT
    kmap, downsample = config.get("kmap_mode", "hashmap_on_the_fly"), config.get("downsample_mode", "spconv")
    if kmap not in ("hashmap", "hashmap_on_the_fly") or downsample not in ("spconv", "minkowski"):
        raise ValueError(
            f"kmap_mode is {kmap!r} and downsample_mode {downsample!r}; "
            "use hashmap or hashmap_on_the_fly, and spconv or minkowski"
        )
    return kmap == "hashmap", kmap == "hashmap" and downsample == "minkowski"


def get_conv_mode() -> ConvMode:
    return _Global.conv_mode


def set_conv_mode(conv_mode: ConvMode | int) -> None:
    _Global.conv_mode = ConvMode(conv_mode)


def get_kmap_mode() -> str:
    return _Global.kmap_mode


def set_kmap_mode(kmap_mode: str) -> None:
    _Global.kmap_mode = kmap_mode


def get_downsample_mode() -> str:
    return _Global.downsample_mode


def set_downsample_mode(downsample_mode: str) -> None:
    _Global.downsample_mode = downsample_mode
