"""How hot loops are compiled, and the operations that numba lacks. No other module imports numba or llvmlite.

The operations are unaligned loads and stores, prefetching, counting bits, three on vectors, and a checksum.
They are plain LLVM, so they compile for any little-endian processor. None checks bounds.

Four things here are private to numba: the helpers that write LLVM, the option `_nrt`, a hook on a kernel's first call,
and the stamping, saving and loading of its cache. Kernels run without the last three.
"""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.runtime.nrt import rtsys
from numba.extending import intrinsic
from numpy.typing import NDArray

LANES = 32
FLOAT_LANES = 8
BYTE_LANES = 64

Function = TypeVar("Function", bound=Callable[..., Any])
_intrinsic: Callable[[Callable[..., Any]], Callable[..., int]] = intrinsic
_declare: Callable[..., Any] = cgutils.get_or_insert_function
_I32, _I64 = ir.IntType(32), ir.IntType(64)
# Without numba's runtime a function cannot allocate, and need not count references to its arrays.
_NO_RUNTIME: dict[str, bool] = {}
with suppress(ImportError):
    from numba.core.options import DefaultOptions

    _NO_RUNTIME = {"_nrt": False} if hasattr(DefaultOptions, "_nrt") else {}


def _cached(function: Function, **settings: Any) -> Function:
    compiled = cast(Any, njit)(nogil=True, **settings)(function)
    # With nowhere to write its cache, or no room there, numba compiles in each process.
    with suppress(RuntimeError):
        compiled.enable_caching()
    with suppress(AttributeError, OSError):
        compiled._cache._cache_file._source_stamp = _stamp(function.__module__)
    with suppress(AttributeError):
        compiled._cache.save_overload = _unless_disk_fails(compiled._cache.save_overload)
        compiled._cache.load_overload = _without_compiler(compiled._cache._load_overload)
    # A first call would import every library that extends numba. No kernel uses one, and some take half a second.
    compiled._compilation_chain_init_hook = lambda: None
    return cast(Function, compiled)


@cache
def _stamp(module: str) -> dict[str, int]:
    """Checksums of a module, and of all that it imports from its package with `from`, however indirectly.

    numba would look only at a kernel's own file, and so run old code after a change to what it takes from another.
    """
    imports = re.compile(rf"^from ({module.partition('.')[0]}\b\S*) import (\([^)]*|.*)", re.MULTILINE)
    checksums, waiting = dict[str, int](), [module]
    while waiting:
        if (name := waiting.pop()) not in checksums and (file := getattr(sys.modules.get(name), "__file__", None)):
            source = Path(file).read_bytes()
            checksums[name] = crc32(source)
            for origin, names in imports.findall(source.decode()):
                waiting += [origin, *(f"{origin}.{one}" for one in re.findall(r"\w+", names))]  # one may be a module
    return checksums


def _unless_disk_fails(save: Callable[..., None]) -> Callable[..., None]:
    def try_to_save(*arguments: Any) -> None:
        with suppress(OSError):
            save(*arguments)

    return try_to_save


def _without_compiler(load: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """numba would first import all that it can compile, SciPy too, which takes most of a second.

    Compiled code needs only the runtime, as long as it calls no `hash`, whose symbols come with those imports.
    """

    def try_to_load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with suppress(OSError):
            return load(signature, context)
        return None

    return try_to_load


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing. It runs with the GIL released."""
    return _cached(function, error_model="numpy", **_NO_RUNTIME)


def allocating_kernel(function: Function) -> Function:
    """Compile a function that may make arrays. It runs with the GIL released."""
    return _cached(function)


def inlined(function: Function) -> Function:
    """Compile a part of a kernel into its callers."""
    return cast(Function, cast(Any, njit)(forceinline=True, error_model="numpy", **_NO_RUNTIME)(function))


def read_only(array: NDArray[Any], dtype: type) -> NDArray[Any]:
    """A read-only view. numba would compile a kernel again for each mix of writable and read-only arguments."""
    view: NDArray[Any] = np.require(array, dtype, ["C", "A"]).view()
    view.flags.writeable = False
    return view


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any, to: Any) -> Any:
    """The address of the item `arguments[1]` of the flat array `arguments[0]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), to.as_pointer())


@_intrinsic
def load64(_: Any, array: Any, index: Any) -> Any:
    """The eight bytes that start at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, arguments, _I64), align=1)

    return types.int64(array, types.int64), generate


@_intrinsic
def store64(_: Any, array: Any, index: Any, value: Any) -> Any:
    """Write eight bytes, starting at `array[index]`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _pointer(context, builder, signature, arguments, _I64), align=1)

    return types.void(array, types.int64, types.int64), generate


@_intrinsic
def get(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as an int64, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        item = builder.load(_pointer(context, builder, signature, arguments, context.get_data_type(array.dtype)))
        return context.cast(builder, item, array.dtype, types.int64)

    return types.int64(array, types.int64), generate


@_intrinsic
def put(_: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`, without the test for a negative index."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        item = context.cast(builder, arguments[2], types.int64, array.dtype)
        builder.store(item, _pointer(context, builder, signature, arguments, item.type))

    return types.void(array, types.int64, types.int64), generate


@_intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start bringing `array[index]` into the processor's cache."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _pointer(context, builder, signature, arguments, ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, _I32, _I32, _I32])
        function = _declare(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])

    return types.void(array, types.int64), generate


@_intrinsic
def unlikely(_: Any, condition: Any) -> Any:
    """The integer itself, which is nearly always 0. Without this hint, LLVM may make a loop wait for it."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function = _declare(builder.module, ir.FunctionType(_I64, [_I64, _I64]), "llvm.expect.i64")
        return builder.call(function, [arguments[0], _I64(0)])

    return types.int64(types.int64), generate


@_intrinsic
def trailing_zeros(_: Any, word: Any) -> Any:
    """The position of the lowest bit that is set, in a word that has one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], ir.IntType(1)(1))

    return types.int64(types.int64), generate


@_intrinsic
def least(_: Any, array: Any, index: Any) -> Any:
    """The minimum of `array[index : index + LANES]`, which holds uint32."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(_I32, LANES)
        values = builder.load(_pointer(context, builder, signature, arguments, vector), align=4)
        name = f"llvm.vector.reduce.umin.v{LANES}i32"
        function = _declare(builder.module, ir.FunctionType(_I32, [vector]), name)
        return builder.zext(builder.call(function, [values]), _I64)

    return types.int64(array, types.int64), generate


@_intrinsic
def bytes_between(_: Any, data: Any, index: Any, low: Any, high: Any) -> Any:
    """A bit for each of the `BYTE_LANES` bytes from `data[index]` on, which is set if it is from `low` to `high`.

    The range may wrap around from 255 to 0.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), BYTE_LANES)
        found = builder.load(_pointer(context, builder, signature, arguments, vector), align=1)
        all_first = ir.Constant(ir.VectorType(_I32, BYTE_LANES), None)
        firsts = (builder.insert_element(found, builder.trunc(end, vector.element), _I32(0)) for end in arguments[2:])
        lows, highs = (builder.shuffle_vector(first, first, all_first) for first in firsts)
        return builder.bitcast(builder.icmp_unsigned("<=", builder.sub(found, lows), builder.sub(highs, lows)), _I64)

    return types.int64(data, types.int64, types.int64, types.int64), generate


@_intrinsic
def add_floats(_: Any, totals: Any, index: Any, values: Any, start: Any) -> Any:
    """Add `FLOAT_LANES` float32 from `values[start]` on to `totals[index]` and those after it, which may be wider.

    LLVM would make vectors only of a much longer loop.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        wide, narrow = (ir.VectorType(context.get_data_type(one.dtype), FLOAT_LANES) for one in (totals, values))
        target = _pointer(context, builder, signature, arguments, wide)
        first = builder.gep(context.make_array(values)(context, builder, arguments[2]).data, [arguments[3]])
        added = builder.load(builder.bitcast(first, narrow.as_pointer()), align=1)
        added = added if wide == narrow else builder.fpext(added, wide)
        builder.store(builder.fadd(builder.load(target, align=1), added), target, align=1)

    return types.void(totals, types.int64, values, types.int64), generate


def crc32c_of_word(*, otherwise: Callable[[int, Any, int], int]) -> Callable[..., int]:
    """An operation `(crc, data, at)`, which gives the running CRC-32C after `data[at : at + 8]`.

    It is one instruction where numba compiles for SSE4.2, and the function `otherwise` elsewhere.
    """

    def crc32c(_: Any, crc: Any, data: Any, at: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            *_, features = context.codegen().magic_tuple()  # the target is also part of the key of numba's cache
            if "+sse4.2" not in features.split(","):
                return context.compile_internal(builder, otherwise, signature, arguments)
            first = builder.gep(context.make_array(data)(context, builder, arguments[1]).data, [arguments[2]])
            word = builder.load(builder.bitcast(first, _I64.as_pointer()), align=1)
            instruction = _declare(builder.module, ir.FunctionType(_I64, [_I64, _I64]), "llvm.x86.sse42.crc32.64.64")
            return builder.call(instruction, [arguments[0], word])

        return types.int64(types.int64, data, types.int64), generate

    return _intrinsic(crc32c)
