"""Ways of putting kernels together that keep their first compile short.

Numba compiles a function again inside each kernel that calls it, and again for each constant that
it is given.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
from numba.core import cgutils
from numba.extending import intrinsic

from ppl.kernels.jit import inner


def part[F: Callable[..., Any]](**options: Any) -> Callable[[F], F]:
    """A piece of a kernel: Python never calls it, and it is not specialised on constants."""

    def decorate(function: F) -> F:
        compiled: Any = inner(**options)(function)
        template = compiled.get_call_template
        compiled.get_call_template = lambda types, named: template(
            tuple(map(numba.types.unliteral, types)), named
        )
        return cast(F, compiled)

    return decorate


@cache
def address(function: Any, *types: Any) -> int:
    """Where a kernel's code for these types lies in this process. It compiles only now."""
    function.compile(types)
    compiled = function.overloads[types]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic  # type: ignore[untyped-decorator]
def call(typing: Any, where: Any, arguments: Any) -> Any:
    """Call the kernel at an address. It returns a float, and never raises."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        convention, types = context.call_conv, tuple(arguments)
        shape = convention.get_function_type(numba.float64, types)
        function = builder.inttoptr(values[0], shape.as_pointer())
        unpacked = [builder.extract_value(values[1], i) for i in range(len(types))]
        return convention.call_function(builder, function, numba.float64, types, unpacked)[1]

    return numba.float64(where, arguments), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy(typing: Any, source: Any, out: Any) -> Any:
    """Copy a contiguous array of floats to the start of another, with no loop to compile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        a = context.make_array(source)(context, builder, values[0])
        b = context.make_array(out)(context, builder, values[1])
        cgutils.raw_memmove(builder, b.data, a.data, a.nitems, 8)

    return (numba.void(source, out), generate) if source.layout == out.layout == "C" else None
