"""Makes `spconv.pytorch` and its submodules other names of sparsefold's, so that patches reach both."""

import sys
from types import ModuleType

import sparsefold.pytorch
from sparsefold.pytorch import *  # noqa: F403 (for type checkers and editors)

for _name in sparsefold.pytorch.__all__:
    if isinstance(_member := getattr(sparsefold.pytorch, _name), ModuleType):
        sys.modules[f"{__name__}.{_name}"] = _member
sys.modules[__name__] = sparsefold.pytorch
