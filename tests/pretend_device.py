"""A device that is only a label on CPU memory, and that refuses what a CUDA device refuses.

The label lies on the storage, so views, `.data` and parameters share it. Autograd's backward pass goes unchecked.
"""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
DEVICE = torch.device("mps", 0)  # the one accelerator whose memory the host measures without asking a driver

INDEXING = {"__getitem__", "__setitem__", "index_put", "index_put_"}
MOVING = {"to", "cpu", "type_as"}
NEEDS_HOST_MEMORY = {"numpy", "__array__"}
# These copy between devices, or read no more of their second tensor than its description.
ACROSS_DEVICES = {"copy_", "__set__", "expand_as", "view_as", "reshape_as", "_has_compatible_shallow_copy_type"}


class PretendDevice(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name == "__get__":
            return _attribute(func, args[0])
        if name in MOVING:
            return _move(name, *args, **kwargs)
        if name == "_parse_to":  # Module.to reads its arguments with this
            return func(*args, **kwargs)
        device = _common_device(name, args, kwargs)
        if asked := kwargs.get("device"):
            device, kwargs = _named(asked), kwargs | {"device": CPU}
            if name in ("as_tensor", "asarray") and isinstance(args[0], Tensor):
                return _move("to", args[0], device, kwargs.get("dtype"))
        if device == CPU:
            return func(*args, **kwargs)
        if name in NEEDS_HOST_MEMORY:
            raise TypeError(f"can't convert {DEVICE} device type tensor to numpy. Use Tensor.cpu() first.")
        if kwargs.get("generator") is not None:
            raise RuntimeError(f"{name}: Expected a '{DEVICE.type}' device type for generator but found 'cpu'")
        return _labelled(func(*args, **kwargs))


def _device(x):
    return getattr(x.untyped_storage(), "pretends", CPU)


def _named(device):
    return CPU if torch.device(device).type == "cpu" else DEVICE


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, (list, tuple)):
            yield from _tensors(value)


def _labelled(result):
    for x in _tensors([result]):
        x.untyped_storage().pretends = DEVICE
    return result


def _attribute(getter, x):
    name = getter.__self__.__name__
    if name in ("device", "is_cpu") and _device(x) == DEVICE:
        return DEVICE if name == "device" else False
    return getter(x)


def _move(name, x, *args, copy=False, **kwargs):
    if name == "cpu":
        args = (CPU,)
    like = args[0] if args and isinstance(args[0], Tensor) else None
    asked, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
    device = _device(like) if like is not None else _named(asked) if asked else _device(x)
    moved = x.to(dtype or x.dtype, copy=copy or device != _device(x), memory_format=layout or torch.preserve_format)
    return _labelled(moved) if device == DEVICE else moved


def _common_device(name, args, kwargs):
    """Where an operation runs."""
    tensors = list(_tensors([*args, *kwargs.values()]))
    on_cpu = [x for x in tensors if _device(x) == CPU]
    if len(on_cpu) == len(tensors):
        return CPU
    if not on_cpu or name in ACROSS_DEVICES:
        return _device(tensors[0])
    if name in INDEXING:
        indices = list(_tensors([args[1]]))
        if name == "__setitem__" and not indices:  # assigning to a slice is copy_
            return _device(args[0])
        if _device(args[0]) == CPU and all(x.ndim == 0 for x in tensors if _device(x) == DEVICE):
            return CPU  # a single number is read out
        on_cpu = [x for x in on_cpu if not any(x is index for index in indices)]
    in_place = name.startswith("__i") or (name.endswith("_") and not name.endswith("__"))
    if any(x.ndim for x in on_cpu) or (in_place and _device(tensors[0]) == CPU):
        raise RuntimeError(f"{name}: Expected all tensors to be on the same device, but found {DEVICE} and cpu")
    return DEVICE
