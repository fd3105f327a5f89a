"""Bare pointers, for kernels that hand arrays to helpers in an inner loop.

Numba counts the references to an array each time that it is passed, with an atomic instruction that all threads contend
for. A pointer has no count. The caller of the kernel keeps the array alive.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic


@intrinsic
def pointers(typing: Any, arrays: Any) -> Any:
    """From a contiguous array, or a tuple of them, what can be indexed alike with one non-negative number."""
    is_one = isinstance(arrays, types.Array)
    kinds = [arrays] if is_one else list(arrays)
    results = [types.CPointer(each.dtype) for each in kinds]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = [args[0]] if is_one else [builder.extract_value(args[0], n) for n in range(len(kinds))]
        data = [context.make_array(kind)(context, builder, each).data for kind, each in zip(kinds, values, strict=True)]
        return data[0] if is_one else context.make_tuple(builder, signature.return_type, data)

    return (results[0] if is_one else types.Tuple(results))(arrays), generate
