"""Names for the array types, and the way from a tensor to an array."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Bools: TypeAlias = NDArray[np.bool_]
Array: TypeAlias = NDArray[Any]


def is_tensor(value: object) -> bool:
    """Whether this is a PyTorch tensor. Whoever has one has imported torch, so we never do."""
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def from_tensors(value: Any) -> Any:
    """A tensor as an array, whatever its device, type or gradient; a list of tensors as a list of arrays.

    Anything else stays as it is.
    """
    if isinstance(value, list | tuple) and value and is_tensor(value[0]):
        return [from_tensors(each) for each in value]
    if not is_tensor(value):
        return value
    tensor = value.detach().cpu().to_dense()
    # NumPy has no bfloat16 and no float8, and float32 holds both exactly.
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
