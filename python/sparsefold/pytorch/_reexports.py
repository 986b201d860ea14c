"""The names that spconv's submodules import from each other, by which programs reach them too."""

from __future__ import annotations

import sys
from contextlib import nullcontext
from types import SimpleNamespace

from .. import constants
from .._enums import Activation
from . import conv, core, functional, modules, ops, pool, spatial, tables, utils

_NAMES = {
    "spconv": sys.modules[__package__],
    "tv": SimpleNamespace(gemm=SimpleNamespace(Activation=Activation)),
    "nullcontext": nullcontext,
    "ALL_WEIGHT_IS_KRSC": constants.ALL_WEIGHT_IS_KRSC,
    "FILTER_HWIO": constants.FILTER_HWIO,
    "Fsp": functional,
    "ops": ops,
    "SparseModule": modules.SparseModule,
    **{name: getattr(core, name) for name in core.__all__},
}
_LAYERS = "spconv Fsp ops SparseModule ConvAlgo IndiceData ImplicitGemmIndiceData expand_nd nullcontext"
_IMPORTS = {
    conv: f"{_LAYERS} SparseConvTensor tv ALL_WEIGHT_IS_KRSC FILTER_HWIO",
    pool: _LAYERS,
    ops: "tv nullcontext ALL_WEIGHT_IS_KRSC FILTER_HWIO",
    modules: "spconv",
    functional: "ops SparseConvTensor tv",
    spatial: "spconv SparseModule",
    tables: "SparseModule SparseConvTensor",
    utils: "tv",
}

for _module, _names in _IMPORTS.items():
    for _name in _names.split():
        vars(_module).setdefault(_name, _NAMES[_name])
