"""Turns the table of primitives into two switches: one for scalars, and one for loops."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from scipy import special
from scipy.special import cython_special

from ppl.compiler.tape.code import NAMES
from ppl.compiler.tape.primitives import PRIMITIVES, Primitive
from ppl.kernels.tape import elementary, gammas
from ppl.kernels.tape.native import FLOATS, INTEGER, Pointer, borrow, export, native

FASTER_ALONE = ("exp", "log")  # The C library wins on one number, and loses on many.


def _from_scipy(primitive: Primitive) -> Any:
    """SciPy's C version for doubles. It takes one more argument, which is of no account."""
    arity = len(primitive.partials)
    for name, capsule in cython_special.__pyx_capi__.items():
        plain = name[len("__pyx_fuse_0") :] if name.startswith("__pyx_fuse_") else name
        if plain == primitive.name and f'"double ({"double, " * arity}int ' in repr(capsule):
            signature = types.float64(*[types.float64] * arity, types.int32)
            return borrow(cython_special.__name__, name, signature)
    raise ImportError(f"SciPy has no C version of {primitive.name}. Install another SciPy.")


def _version(primitive: Primitive) -> Any:
    """What a kernel calls for a primitive."""
    if hasattr(elementary, primitive.name):
        return getattr(elementary, primitive.name)
    if primitive.scalar is not None:
        return elementary.inline(primitive.scalar)
    if primitive.value is getattr(special, primitive.name, None):
        return _from_scipy(primitive)
    return primitive.value


IN_LOOPS = {name: _version(PRIMITIVES[name]) for name in NAMES}
ALONE = IN_LOOPS | {name: getattr(np, name) for name in FASTER_ALONE}


def _call(context: Any, builder: Any, function: Any, values: list[Any]) -> Any:
    kind = context.typing_context.resolve_value_type(function)
    if isinstance(kind, types.ExternalFunction):
        values = [*values, context.get_constant(types.int32, 0)]
        declared = ir.FunctionType(ir.DoubleType(), [value.type for value in values])
        callee = cgutils.get_or_insert_function(builder.module, declared, kind.symbol)
        return builder.call(callee, values)
    signature = kind.get_call_type(context.typing_context, (types.float64,) * len(values), {})
    implementation = context.get_function(kind, signature)
    result = implementation(builder, values)
    return context.cast(builder, result, signature.return_type, types.float64)


def _switch(builder: Any, number: Any, write_case: Callable[[str], None]) -> None:
    after = builder.append_basic_block()
    switch = builder.switch(number, after)
    for k, name in enumerate(NAMES):
        builder.position_at_end(builder.append_basic_block(name))
        switch.add_case(k, builder.block)
        write_case(name)
        builder.branch(after)
    builder.position_at_end(after)


def _all_in_range(builder: Any, count: Any, operands: list[Any]) -> Any:
    """Whether the loops of `gammas` serve for every entry of these operands."""
    least, most = map(ir.DoubleType(), gammas.RANGE)
    inside = cgutils.alloca_once_value(builder, cgutils.true_bit)
    with cgutils.for_range(builder, count) as loop:
        for x in (builder.load(builder.gep(each, [loop.index])) for each in operands):
            above, below = builder.fcmp_ordered(">", x, least), builder.fcmp_ordered("<", x, most)
            builder.store(builder.and_(builder.load(inside), builder.and_(above, below)), inside)
    return builder.load(inside)


@native
def apply_once(typing: Any, number: Any, y: Any, a: Any, b: Any, c: Any) -> Any:
    """y[0] = f(a[0], ...), for the primitive with this number."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        number, result, *operands = args

        def write_case(name: str) -> None:
            values = [builder.load(x) for x in operands[: len(PRIMITIVES[name].partials)]]
            builder.store(_call(context, builder, ALONE[name], values), result)

        _switch(builder, number, write_case)

    return types.void(INTEGER, FLOATS, FLOATS, FLOATS, FLOATS), write


@native
def apply_to_each(typing: Any, number: Any, n: Any, y: Any, a: Any, b: Any, c: Any) -> Any:
    """y[i] = f(a[i], ...) for i below n, for the primitive with this number."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        number, count, result, *operands = args

        def write_loop(function: Any, used: list[Any]) -> None:
            with cgutils.for_range(builder, count) as loop:
                values = [builder.load(builder.gep(x, [loop.index])) for x in used]
                value = _call(context, builder, function, values)
                builder.store(value, builder.gep(result, [loop.index]))

        def write_case(name: str) -> None:
            used = operands[: len(PRIMITIVES[name].partials)]
            if name not in gammas.IN_RANGE:
                return write_loop(IN_LOOPS[name], used)
            with builder.if_else(_all_in_range(builder, count, used)) as branches:
                versions = gammas.IN_RANGE[name], IN_LOOPS[name]
                for branch, version in zip(branches, versions, strict=True):
                    with branch:
                        write_loop(version, used)

        _switch(builder, number, write_case)

    return types.void(INTEGER, INTEGER, FLOATS, FLOATS, FLOATS, FLOATS), write


def _each(number: int, n: int, y: Pointer, a: Pointer, b: Pointer, c: Pointer) -> None:
    apply_to_each(number, n, y, a, b, c)


run_each = export(_each, INTEGER, INTEGER, FLOATS, FLOATS, FLOATS, FLOATS, fastmath=False)
