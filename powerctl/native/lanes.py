"""Row operations on four numbers at a time.

The compiler's own vector loops pay off only past about 50 entries, and most networks have fewer users.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

_LANES = 4
_NUMBER = ir.DoubleType()
_VECTOR = ir.VectorType(_NUMBER, _LANES)
_FUSED = ("contract",)


def _row(context: Any, builder: Any, kind: Any, matrix: Any, row: Any) -> tuple[Any, Any]:
    """The address of a row of a C-ordered matrix, and its length."""
    array = context.make_array(kind)(context, builder, matrix)
    length = builder.extract_value(array.shape, 1)
    return builder.gep(array.data, [builder.mul(row, length)]), length


def _each(builder: Any, length: Any, body: Callable[[Any, Callable[[Any], Any]], None]) -> None:
    """Emit `body` for each four entries, and then for each one left. It gets their type and address."""
    whole = builder.and_(length, length.type(-_LANES))
    for kind, start, stop, step in ((_VECTOR, length.type(0), whole, _LANES), (_NUMBER, whole, length, 1)):
        with cgutils.for_range_slice(builder, start, stop, length.type(step)) as (index, _):
            body(kind, lambda row: builder.bitcast(builder.gep(row, [index]), kind.as_pointer()))  # noqa: B023
            # Unrolling or vectorizing such short loops would only add to their set-up.
            latch = builder.block
        options = [
            builder.module.add_metadata([name])
            for name in ("llvm.loop.unroll.disable", "llvm.loop.disable_nonforced")
        ]
        loop = builder.module.add_metadata([f"{builder.function.name}.{latch.name}", *options])
        loop.operands = (loop, *options)
        latch.terminator.set_metadata("llvm.loop", loop)


def _spread(builder: Any, number: Any) -> dict[Any, Any]:
    lanes = _VECTOR(ir.Undefined)
    for lane in range(_LANES):
        lanes = builder.insert_element(lanes, number, ir.IntType(32)(lane))
    return {_VECTOR: lanes, _NUMBER: number}


def _dense(*arrays: Any) -> bool:
    return all(array.layout == "C" and array.dtype == types.float64 for array in arrays)


@intrinsic  # type: ignore[untyped-decorator]
def add_rows(_: Any, matrix: Any, first: Any, source: Any, weights: Any) -> Any:
    """Add ``matrix[source]`` to the rows from `first` on, one for each of a tuple of `weights`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        into, length = _row(context, builder, matrix, values[0], values[1])
        other, _ = _row(context, builder, matrix, values[0], values[2])
        rows = [builder.gep(into, [builder.mul(length, length.type(at))]) for at in range(len(weights))]
        scales = [_spread(builder, weight) for weight in cgutils.unpack_tuple(builder, values[3])]

        def body(kind: Any, at: Callable[[Any], Any]) -> None:
            added = builder.load(at(other), align=8)
            for row, scale in zip(rows, scales, strict=True):
                scaled = builder.fmul(added, scale[kind], flags=_FUSED)
                builder.store(
                    builder.fadd(builder.load(at(row), align=8), scaled, flags=_FUSED), at(row), align=8
                )

        _each(builder, length, body)

    return (types.void(matrix, types.intp, types.intp, weights), emit) if _dense(matrix) else None


@intrinsic  # type: ignore[untyped-decorator]
def set_row(_: Any, matrix: Any, target: Any, origin: Any, source: Any, weight: Any) -> Any:
    """``matrix[target] = weight * origin[source]``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        into, length = _row(context, builder, matrix, values[0], values[1])
        other, _ = _row(context, builder, origin, values[2], values[3])
        weights = _spread(builder, values[4])

        def body(kind: Any, at: Callable[[Any], Any]) -> None:
            builder.store(builder.fmul(builder.load(at(other), align=8), weights[kind]), at(into), align=8)

        _each(builder, length, body)

    return (
        (types.void(matrix, types.intp, origin, types.intp, types.float64), emit)
        if _dense(matrix, origin)
        else None
    )


@intrinsic  # type: ignore[untyped-decorator]
def dot_row(_: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """``matrix[row] @ vector``."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, length = _row(context, builder, matrix, values[0], values[1])
        second = context.make_array(vector)(context, builder, values[2]).data
        sums = {kind: cgutils.alloca_once_value(builder, kind(None)) for kind in (_VECTOR, _NUMBER)}

        def body(kind: Any, at: Callable[[Any], Any]) -> None:
            product = builder.fmul(
                builder.load(at(first), align=8), builder.load(at(second), align=8), flags=_FUSED
            )
            builder.store(builder.fadd(builder.load(sums[kind]), product, flags=_FUSED), sums[kind])

        _each(builder, length, body)
        total, lanes = builder.load(sums[_NUMBER]), builder.load(sums[_VECTOR])
        for lane in range(_LANES):
            total = builder.fadd(
                total, builder.extract_element(lanes, ir.IntType(32)(lane)), flags=("reassoc",)
            )
        return total

    return (types.float64(matrix, types.intp, vector), emit) if _dense(matrix, vector) else None
