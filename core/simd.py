"""A SIMD vector of 32 float32 values for Numba kernels, which stays in the CPU's vector registers.

Numba's auto-vectorizer keeps accumulators in memory, which makes short inner loops several times slower. LLVM
compiles these intrinsics for any CPU. They are callable only inside kernels. Arrays must be C-contiguous float32,
`offset` indexes the flattened array, and there is no bounds checking.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from core.arrays import Array

SIMD_WIDTH = 32
_BLOCK_SIZE = 8
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), SIMD_WIDTH)


class _VectorType(types.Type):
    pass


_NUMBA_VECTOR = _VectorType("simd_vector")
register_model(_VectorType)(lambda manager, value_type: models.PrimitiveModel(manager, value_type, _LLVM_VECTOR))


def allocate_aligned(*shape: int) -> Array:
    """Return float32 zeros aligned to a 64-byte cache line; loads that span two lines are slower."""
    buffer = np.zeros(int(np.prod(shape)) + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][: len(buffer) - 16].reshape(shape)


def _define_intrinsic(return_type: Any) -> Callable[[Callable], Any]:
    """Turn `emit(builder, *values)` into an intrinsic. Arrays arrive as pointers, and floats as broadcast vectors."""

    def decorate_emitter(emit: Callable) -> Any:
        def convert_argument(context: Any, builder: Any, value_type: Any, value: Any) -> Any:
            if isinstance(value_type, types.Array):
                return context.make_array(value_type)(context, builder, value).data
            if isinstance(value_type, types.Float):
                scalar = context.cast(builder, value, value_type, types.float32)
                first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), scalar, ir.IntType(32)(0))
                return _shuffle_vectors(builder, first, first, [0] * SIMD_WIDTH)
            is_integer = isinstance(value_type, types.Integer)
            return context.cast(builder, value, value_type, types.intp) if is_integer else value

        def infer_signature(_: Any, *value_types: Any) -> Any:
            if any(isinstance(t, types.Array) and (t.dtype != types.float32 or t.layout != "C") for t in value_types):
                return None

            def generate_code(context: Any, builder: Any, _: Any, packed: Any) -> Any:
                values = zip(value_types, cgutils.unpack_tuple(builder, packed[0]), strict=True)
                emitted = emit(builder, *(convert_argument(context, builder, *value) for value in values))
                return context.get_dummy_value() if return_type == types.none else emitted

            return return_type(types.StarArgTuple.from_types(value_types)), generate_code

        return intrinsic(infer_signature)

    return decorate_emitter


def _shuffle_vectors(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(order))(order))


def _get_pointer(builder: Any, data: Any, offset: Any, width: int = SIMD_WIDTH) -> Any:
    return builder.bitcast(builder.gep(data, [offset]), ir.VectorType(ir.FloatType(), width).as_pointer())


@_define_intrinsic(_NUMBA_VECTOR)
def broadcast_scalar(builder: Any, number: Any) -> Any:
    return number


@_define_intrinsic(_NUMBA_VECTOR)
def load_vector(builder: Any, array: Any, offset: Any) -> Any:
    return builder.load(_get_pointer(builder, array, offset), align=4)


@_define_intrinsic(types.none)
def store_vector(builder: Any, array: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, _get_pointer(builder, array, offset), align=4)


@_define_intrinsic(_NUMBA_VECTOR)
def select_greater(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), if_true, if_false)


@_define_intrinsic(_NUMBA_VECTOR)
def compute_sqrt(builder: Any, vector: Any) -> Any:
    value_type = ir.FunctionType(_LLVM_VECTOR, [_LLVM_VECTOR])
    function = cgutils.get_or_insert_function(builder.module, value_type, f"llvm.sqrt.v{SIMD_WIDTH}f32")
    return builder.call(function, [vector])


@_define_intrinsic(types.float32)
def sum_vector(builder: Any, vector: Any) -> Any:
    while (half := vector.type.count // 2) > 0:
        vector = builder.fadd(*(_shuffle_vectors(builder, vector, vector, [*range(n, n + half)]) for n in (0, half)))
    return builder.extract_element(vector, ir.IntType(32)(0))


@_define_intrinsic(types.none)
def transpose_tile(builder: Any, tile: Any, out: Any, offset: Any) -> None:
    """Write the transpose of the (SIMD_WIDTH, SIMD_WIDTH) array `tile` to `out` at `offset`."""
    orders = [[half + n // 2 + n % 2 * _BLOCK_SIZE for n in range(_BLOCK_SIZE)] for half in (0, _BLOCK_SIZE // 2)]
    out = builder.gep(out, [offset])
    for top, left in _BLOCK_SIZE * np.argwhere(np.ones((SIMD_WIDTH // _BLOCK_SIZE,) * 2)):
        starts = (offset.type(int((top + row) * SIMD_WIDTH + left)) for row in range(_BLOCK_SIZE))
        rows = [builder.load(_get_pointer(builder, tile, start, _BLOCK_SIZE), align=4) for start in starts]
        for _ in range(3):  # three perfect shuffles transpose eight rows
            rows = [_shuffle_vectors(builder, rows[n], rows[n + 4], order) for n in range(4) for order in orders]
        for row, values in enumerate(rows):
            pointer = _get_pointer(builder, out, offset.type(int((left + row) * SIMD_WIDTH + top)), _BLOCK_SIZE)
            builder.store(values, pointer, align=4)


def _overload_operator(name: str, instruction: str) -> None:
    """Overload operator `name` and its in-place form for vector-vector and vector-float operands."""
    compute = _define_intrinsic(_NUMBA_VECTOR)(
        lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])
    )

    def select_implementation(left, right):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN202  # as the lambda
        if _NUMBA_VECTOR in (left, right) and all(isinstance(t, _VectorType | types.Float) for t in (left, right)):
            return lambda left, right: compute(left, right)
        return None

    for symbol in getattr(operator, name), getattr(operator, f"i{name}"):
        overload(symbol)(select_implementation)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _overload_operator(_name, _instruction)
