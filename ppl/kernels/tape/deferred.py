"""The call that sums finite variables out, whose kernel compiles only when a tape first needs it.

The interpreter calls whatever address a slot holds. At first that is a Python function, which loads
the kernel and puts it in its own place. So it works in any process to which a tape is sent.
"""

import _thread
import ctypes
import math
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils

from ppl.kernels.tape.native import FLOATS, INTEGER, WORDS, native

ARGUMENTS = INTEGER, FLOATS, FLOATS, WORDS, FLOATS, INTEGER
SYMBOL = "ppl.sum_out_slot"

_FLOATS = ctypes.POINTER(ctypes.c_double)
_Function = ctypes.CFUNCTYPE(
    None, ctypes.c_int64, _FLOATS, _FLOATS, ctypes.c_void_p, _FLOATS, ctypes.c_int64
)


def _load_and_call(n: int, result: Any, *rest: Any) -> None:
    result[0] = math.nan  # No exception passes through a kernel.
    try:
        from ppl.kernels.tape.summing import sum_out
    except KeyboardInterrupt:
        return _thread.interrupt_main()
    _slot.value = binding.address_of_symbol(sum_out.symbol)  # type: ignore[attr-defined]
    _Function(_slot.value or 0)(n, result, *rest)


_first = _Function(_load_and_call)
_slot = ctypes.c_void_p(ctypes.cast(_first, ctypes.c_void_p).value)
binding.add_symbol(SYMBOL, ctypes.addressof(_slot))


@native
def sum_out(typing: Any, n: Any, result: Any, cells: Any, words: Any, y: Any, back: Any) -> Any:
    """As `ppl.kernels.tape.summing.sum_out`."""

    def write(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [arg.type for arg in args]).as_pointer()
        module = builder.module
        slot = module.globals.get(SYMBOL) or cgutils.add_global_variable(module, kind, SYMBOL)
        builder.call(builder.load(slot), args)

    return types.void(*ARGUMENTS), write
