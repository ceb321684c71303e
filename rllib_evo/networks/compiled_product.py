"""A float32 matrix product for small matrices, written for the CPU's vector registers.

BLAS first copies both matrices into a layout of its own, which at these sizes is about a third of its time.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from rllib_evo.compiling import kernel

ROWS = 6
COLUMNS = 32 if "+avx512f" in get_host_cpu_features() else 16
"""A tile of the result takes 12 registers, which is enough to keep the multipliers busy."""


@kernel()
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    """Write a @ b to `out`. Only `a` may be a transposed view."""
    rows, columns = out.shape
    if rows < ROWS or columns < COLUMNS:
        np.dot(a, b, out)
        return
    # The last tile of a row or a column is moved back to fit, and writes some entries again.
    for column in range(0, columns, COLUMNS):
        for row in range(0, rows, ROWS):
            _tile(a, b, out, min(row, rows - ROWS), min(column, columns - COLUMNS))  # type: ignore[call-arg]


@intrinsic
def _tile(_: Any, a: Any, b: Any, out: Any, row: Any, column: Any) -> Any:
    """numba has no vector type, so this one loop is given to LLVM directly."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kinds, (*given, row, column) = signature.args, arguments
        arrays = [context.make_array(kind)(context, builder, each) for kind, each in zip(kinds, given, strict=False)]
        vector, lanes = ir.VectorType(ir.FloatType(), COLUMNS), ir.VectorType(ir.IntType(32), COLUMNS)

        def place(matrix: int, *indices: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[matrix], arrays[matrix], list(indices))

        def vector_at(matrix: int, index: Any) -> Any:
            return builder.bitcast(place(matrix, index, column), vector.as_pointer())

        rows = [builder.add(row, row.type(offset)) for offset in range(ROWS)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(arrays[1].shape, 0)) as loop:
            of_b = builder.load(vector_at(1, loop.index), align=4)
            for index, total in zip(rows, sums, strict=True):
                first = builder.insert_element(
                    vector(None), builder.load(place(0, index, loop.index)), lanes.element(0)
                )
                term = builder.fmul(builder.shuffle_vector(first, first, lanes(None)), of_b, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for index, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), vector_at(2, index), align=4)

    return types.void(a, b, out, row, column), generate
