"""A CUDA device simulated on the CPU, to find mixed devices and host synchronization.

A function mode tags the storage of whatever is sent to "cuda", and answers ``.device``
accordingly. A dispatch mode passes the tag on to results, and raises where CUDA would.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
Tensor = torch.Tensor
CPU_INDEX_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
SYNCHRONIZING_OPERATORS = {
    *("_local_scalar_dense", "nonzero", "masked_select", "bincount", "equal"),
    *("_unique2", "unique_dim", "_linalg_check_errors"),
}


def is_on_gpu(tensor):
    with torch._C.DisableTorchFunction():
        return getattr(tensor.untyped_storage(), "is_on_gpu", False)


def tag_tensors(value, on_gpu):
    with torch._C.DisableTorchFunction():
        for leaf in tree_leaves(value):
            if isinstance(leaf, Tensor):
                leaf.untyped_storage().is_on_gpu = on_gpu
    return value


class DeviceMode(TorchFunctionMode):
    def __init__(self, synchronizations):
        super().__init__()
        self.synchronizations = synchronizations

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), function.__name__
        if (
            name == "__get__"
            and isinstance(arguments[0], Tensor)
            and is_on_gpu(arguments[0])
        ):
            attributes = {"device": GPU, "is_cuda": True, "is_cpu": False}
            if (attribute := getattr(function.__self__, "__name__", None)) in attributes:
                return attributes[attribute]
        if name in ("numpy", "__array__") and is_on_gpu(arguments[0]):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if name == "tolist" and is_on_gpu(arguments[0]):
            self.synchronizations.append(name)
        if name in ("cpu", "cuda"):
            return self.move(arguments[0], name)
        if function is Tensor.to:
            return self.move(*arguments, **options)
        if name == "new_tensor" and is_on_gpu(arguments[0]):
            return self.move(function(*arguments, **options), GPU)
        if name == "one_hot" and is_on_gpu(arguments[0]):  # It allocates inside C++.
            indices = tag_tensors(arguments[0].clone(), False)
            return tag_tensors(function(indices, *arguments[1:], **options), True)
        if options.get("device") is None:
            return function(*arguments, **options)
        device, options["device"] = torch.device(options["device"]), CPU
        result = function(*arguments, **options)
        if name in ("tensor", "as_tensor"):
            return self.move(result, device)
        return tag_tensors(result, device.type == "cuda")

    def move(self, tensor, *arguments, copy=False, **options):
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(
            *arguments, **options
        )
        if arguments and isinstance(arguments[0], Tensor):
            device = GPU if is_on_gpu(arguments[0]) else CPU
        to_gpu = is_on_gpu(tensor) if device is None else device.type == "cuda"
        is_transfer = to_gpu != is_on_gpu(tensor)
        if is_transfer and not (to_gpu and non_blocking):
            self.synchronizations.append("blocking copy")
        result = tensor.to(
            dtype or tensor.dtype,
            copy=copy or is_transfer,
            memory_format=memory_format or torch.preserve_format,
        )
        return tag_tensors(result, to_gpu)


class PropagationMode(TorchDispatchMode):
    def __init__(self, synchronizations):
        super().__init__()
        self.synchronizations = synchronizations

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        name, options = operator.overloadpacket.__name__, options or {}
        inputs = [x for x in tree_leaves((arguments, options)) if isinstance(x, Tensor)]
        with torch._C.DisableTorchFunction():
            result = operator(*arguments, **options)
            if name in ("copy_", "set_") or not any(map(is_on_gpu, inputs)):
                return result
            cpu_inputs = [x for x in inputs if x.ndim and not is_on_gpu(x)]
            if name in CPU_INDEX_OPERATORS and is_on_gpu(inputs[0]):
                indices = [index for index in arguments[1] if index is not None]
                if any(x.dtype == torch.bool or not is_on_gpu(x) for x in indices):
                    self.synchronizations.append(name)
            elif cpu_inputs:
                raise RuntimeError(f"Expected all tensors to be on the same device: {name}")
        if name in SYNCHRONIZING_OPERATORS:
            self.synchronizations.append(name)
        return tag_tensors(result, True)


@contextmanager
def simulate_gpu(capability=(7, 5)):
    """Yield the list of synchronizing operations. The default is a T4, without Triton."""
    synchronizations = []
    return_values = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "init": None,
        "get_device_capability": capability,
        "get_arch_list": ["sm_75", "sm_80", "sm_90", "compute_120"],
        "mem_get_info": (2**34, 2**34),
        "memory_reserved": 0,
        "memory_allocated": 0,
        "is_current_stream_capturing": False,
    }
    with ExitStack() as stack:
        for name, value in return_values.items():
            stack.enter_context(patch.object(torch.cuda, name, return_value=value))
        stack.enter_context(
            patch.object(torch.cuda, "default_generators", [torch.Generator()])
        )
        stream = stack.enter_context(patch.object(torch.accelerator, "current_stream"))
        stream().is_capturing.return_value = False
        stack.enter_context(patch.object(torch, "get_num_threads", return_value=1))
        stack.enter_context(DeviceMode(synchronizations))  # Modes are local to a thread.
        stack.enter_context(PropagationMode(synchronizations))
        yield synchronizations
