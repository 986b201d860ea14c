"""A stand-in for a torch device that sparsefold cannot address, such as `xpu` or `mps`.

Importing it gives this process the device `foreign`, for good. Its tensors show addresses at which there is
no memory, and its operations really run on the CPU. `CROSSINGS` lists what has been copied to or from it.
"""

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_map

aten = torch.ops.aten
NOWHERE = 1 << 60
# The direction, "up" or "down", and the shape of each copy.
CROSSINGS = []


class Module(backend_registration._DummyBackendModule):
    """`torch.foreign`."""

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=0):
        return torch.zeros(1)

    def set_rng_state(self, state, device=0):
        pass


backend_registration._setup_privateuseone_for_python_backend("foreign", Module())
DEVICE = torch.device("foreign:0")
ON_CPU = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def _point(tensor, host):
    """Makes a foreign tensor stand for the memory of one on the CPU."""
    memory = host.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(
        NOWHERE + memory.data_ptr(), DEVICE, memory.nbytes()
    )
    storage.memory = memory
    layout = host.storage_offset(), host.shape, host.stride()
    aten.set_.source_Storage_storage_offset.redispatch(ON_CPU, tensor, storage, *layout)
    return tensor


def _on_host(value):
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not (isinstance(value, torch.Tensor) and value.device.type == "foreign"):
        return value
    host = torch.empty(0, dtype=value.dtype, device="cpu")
    return host.set_(value.untyped_storage().memory, value.storage_offset(), value.shape, value.stride())


def _run(op, *args, **kwargs):
    """Runs any operation on the CPU. Like a real device, it takes only scalars and indices from there."""
    originals = {}

    def unwrap(value):
        host = _on_host(value)
        if isinstance(value, torch.Tensor):
            is_index = "index" in op.name() and not value.is_floating_point()
            assert host is not value or not value.ndim or is_index, f"{op} got a tensor of the CPU"
            originals[id(host)] = value, host, host.shape
        return host

    def wrap(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            return _point(torch._C._acc.create_empty_tensor((0,), value.dtype), value)
        original, _, shape = originals[id(value)]
        return original if value.shape == shape else _point(original, value)

    return tree_map(wrap, op(*tree_map(unwrap, args), **tree_map(unwrap, kwargs)))


def _copy(source, target, non_blocking=False):
    if source.device != target.device:
        CROSSINGS.append(("down" if target.is_cpu else "up", tuple(source.shape)))
    _on_host(target).copy_(_on_host(source))
    return target


_everything, _operations = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
_everything.fallback(_run, "PrivateUse1")
_everything.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")
_operations.impl("_copy_from", _copy, "PrivateUse1")
# The CPU's kernels for views touch no memory, and keep the storage.
for _view in (aten.as_strided.default, aten.view.default, aten._reshape_alias.default):
    _operations.impl(_view, lambda *args, view=_view: view.redispatch(ON_CPU, *args), "PrivateUse1")
