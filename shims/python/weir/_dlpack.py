"""DLPack capsules, made by dlpack.c."""

import ctypes
import functools
import math
from ctypes import POINTER, c_bool, c_int32, c_int64, c_uint8, c_uint16, c_uint64, c_void_p

from weir._library import PREFIX

INT, UINT, FLOAT, BFLOAT, COMPLEX, BOOL = 0, 1, 2, 4, 5, 6
CPU, CUDA, CUDA_HOST = 1, 2, 3


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


@functools.cache
def _library() -> ctypes.PyDLL:
    library = ctypes.PyDLL(str(PREFIX / "lib" / "libweir_dlpack.so"))
    library.dlpack_capsule.restype = ctypes.py_object
    library.dlpack_capsule.argtypes = (ctypes.py_object, POINTER(_Tensor), c_bool)
    return library


def capsule(
    owner: object,
    data: int,
    device: tuple[int, int],
    shape: tuple[int, ...],
    dtype: tuple[int, int],
    versioned: bool,
) -> object:
    """Describes a row-major array, and holds `owner` for as long as a consumer uses it."""
    dimensions = c_int64 * len(shape)
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    tensor = _Tensor(data, device, len(shape), *dtype, 1, dimensions(*shape), dimensions(*strides))
    return _library().dlpack_capsule((owner, tensor), tensor, versioned)
