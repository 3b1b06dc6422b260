"""Raw pointers, and calls to compiled code by name.

Numba copies a kernel into each of its callers and compiles it again there. A call by name avoids
that, and unlike a call by address it can be cached on disk.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.core.types.function_type import CompileResultWAP
from numba.extending import get_cython_function_address, intrinsic

from ppl.kernels.jit import kernel

Pointer = Any
FLOATS, WORDS, INTEGER = types.CPointer(types.float64), types.CPointer(types.int32), types.int64


def native(define: Callable[..., Any]) -> Callable[..., Any]:
    """Declare a function that writes LLVM's instructions straight into its caller."""
    return intrinsic(define)  # type: ignore[no-any-return]


def export(source: Any, *arguments: Any, **options: Any) -> Callable[..., None]:
    """Compile a function now, or load it from the cache; what kernels call to reach it."""
    options = {"_nrt": False, "no_cpython_wrapper": True, "no_cfunc_wrapper": False} | options
    function = kernel(**options)(source)
    function.compile(types.void(*arguments))
    address = CompileResultWAP(function.overloads[arguments]).__wrapper_address__()
    return _register(f"{function.__module__}.{function.__name__}", address, types.void(*arguments))


def borrow(module: str, name: str, signature: Any) -> Callable[..., Any]:
    """A function of one of SciPy's Cython modules."""
    return _register(f"ppl.{name}", get_cython_function_address(module, name), signature)


def _register(name: str, address: int, signature: Any) -> Callable[..., Any]:
    binding.add_symbol(name, address)
    return types.ExternalFunction(name, signature)  # type: ignore[no-any-return]


@native
def start(typing: Any, array: Any) -> Any:
    """A pointer to the first entry of a contiguous array."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), write


@native
def shift(typing: Any, pointer: Any, count: Any) -> Any:
    """A pointer so many entries further on."""
    return pointer(pointer, INTEGER), lambda _, builder, __, args: builder.gep(args[0], [args[1]])


@native
def locate(typing: Any, work: Any, constants: Any, operand: Any) -> Any:
    """The pointer that an operand stands for: into the workspace, or if negative the constants."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        in_work = builder.gep(args[0], [args[2]])
        in_constants = builder.gep(args[1], [builder.not_(args[2])])
        return builder.select(cgutils.is_neg_int(builder, args[2]), in_constants, in_work)

    return work(work, constants, INTEGER), write


@native
def as_words(typing: Any, pointer: Any) -> Any:
    """The same address, as a pointer to 32-bit integers."""
    target = ir.IntType(32).as_pointer()
    return WORDS(pointer), lambda _, builder, __, args: builder.bitcast(args[0], target)


@native
def as_integers(typing: Any, pointer: Any) -> Any:
    """The same address, as a pointer to 64-bit integers."""
    target, result = ir.IntType(64).as_pointer(), types.CPointer(INTEGER)
    return result(pointer), lambda _, builder, __, args: builder.bitcast(args[0], target)


@native
def ref(typing: Any, value: Any) -> Any:
    """A pointer to a copy of a number, as Fortran takes its arguments."""
    kind = types.float64 if isinstance(value, types.Float) else types.int32

    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.alloca_once_value(builder, args[0])

    return types.CPointer(kind)(kind), write
