"""Explicit SIMD values for numba.

LLVM's loop vectoriser gives up on nested loops and selects, silently and at ten times the
cost. A `Lanes` value is 64 bytes of float32 or float64 that is always vector code: one AVX-512
register, or several narrower ones. It supports + - * / and comparisons, also against
scalars. Comparisons give a `Mask`, which supports & and |.

Arrays are C-contiguous and addressed by flat index, with no bounds check.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from gpunoise.backend import compiling

LANE_BYTES = 64


# A kernel finds all that it needs in this module.
kernel, inlined = compiling.kernel, compiling.inlined

_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """The numba type of one vector of floats."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        self.count = LANE_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Lanes({dtype})")


class Mask(types.Type):
    """The numba type of one truth value per lane."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Mask({count})")


@register_model(Lanes)
@register_model(Mask)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Any) -> None:
        is_mask = isinstance(vector, Mask)
        element = ir.IntType(1) if is_mask else manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.count))


def _broadcast(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, count), ir.Undefined)
    first = builder.insert_element(empty, scalar, _INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_INT32, count), None))


def _as_lanes(context: Any, builder: Any, value: Any, given: Any, lanes: Lanes) -> Any:
    if given == lanes:
        return value
    return _broadcast(builder, context.cast(builder, value, given, lanes.dtype), lanes.count)


def _common_lanes(*operands: Any) -> Lanes | None:
    vectors = {operand for operand in operands if not isinstance(operand, types.Number)}
    return vectors.pop() if len(vectors) == 1 and isinstance(next(iter(vectors)), Lanes) else None


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _suffix(lanes: Lanes) -> str:
    return f"v{lanes.count}f{lanes.dtype.bitwidth}"


def _define_binary(function: Any, emit: Callable[..., Any], compares: bool = False) -> None:
    def result_type(left: Any, right: Any) -> Any:
        lanes = _common_lanes(left, right)
        return Mask(lanes.count) if lanes is not None and compares else lanes

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes: Any = _common_lanes(*signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_as_lanes(context, builder, *pair, lanes) for pair in pairs))

    type_callable(function)(lambda context: result_type)
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    # "contract" allows fused multiply-adds and nothing else: NaN and the order of sums hold.
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",))


def _comparison(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


def _choice(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(symbol, a, b), a, b)


def _define_logic(function: Any, instruction: str) -> None:
    type_callable(function)(
        lambda context: lambda left, right: left if isinstance(left, Mask) else None
    )
    lower_builtin(function, Mask, Mask)(
        lambda context, builder, signature, values: getattr(builder, instruction)(*values)
    )


def maximum(a: Any, b: Any) -> Any:
    """The larger value in each lane; `b` where either is NaN."""
    raise TypeError("maximum() exists only in compiled code.")


def minimum(a: Any, b: Any) -> Any:
    """The smaller value in each lane; `b` where either is NaN."""
    raise TypeError("minimum() exists only in compiled code.")


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_binary(getattr(operator, _name), _arithmetic(_instruction))
    _define_binary(getattr(operator, "i" + _name), _arithmetic(_instruction))
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "=="}.items():
    _define_binary(getattr(operator, _name), _comparison(_symbol), compares=True)
_define_binary(maximum, _choice(">"))
_define_binary(minimum, _choice("<"))
_define_logic(operator.and_, "and_")
_define_logic(operator.or_, "or_")


def _unary(name: str) -> Any:
    def typed(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return _call(builder, f"llvm.{name}.{_suffix(lanes)}", values[0].type, values[0])

        return lanes(lanes), emit

    typed.__name__ = name
    return intrinsic(typed)


absolute = _unary("fabs")
sqrt = _unary("sqrt")


@intrinsic
def lane_count(typing: Any, array: Any) -> Any:
    """The number of `array`'s elements in one vector, as a constant."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant(types.intp, Lanes(array.dtype).count)

    return types.intp(array), emit


@intrinsic
def splat(typing: Any, model: Any, scalar: Any) -> Any:
    """`scalar` in every lane, with the element type of the array or vector `model`."""
    lanes = Lanes(model.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_lanes(context, builder, values[1], scalar, lanes)

    return lanes(model, scalar), emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    """`chosen` in the lanes of `mask` and `otherwise` in the rest. Either may be a scalar."""
    lanes = Lanes(types.float32 if mask.count == LANE_BYTES // 4 else types.float64)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0],
            _as_lanes(context, builder, values[1], chosen, lanes),
            _as_lanes(context, builder, values[2], otherwise, lanes),
        )

    return lanes(mask, chosen, otherwise), emit


@intrinsic
def mask_bits(typing: Any, mask: Any) -> Any:
    """An integer whose bit i is lane i of `mask`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(mask.count))
        return builder.zext(bits, context.get_value_type(types.intp))

    return types.intp(mask), emit


def _address(context: Any, builder: Any, array: Any, values: Any) -> Any:
    data = context.make_array(array)(context, builder, values[0]).data
    vector = context.get_value_type(Lanes(array.dtype))
    return builder.bitcast(builder.gep(data, [values[1]]), vector.as_pointer())


def _first_lanes(builder: Any, count: Any, lanes: Lanes) -> Any:
    positions = ir.Constant(ir.VectorType(_INT32, lanes.count), list(range(lanes.count)))
    limit = _broadcast(builder, builder.trunc(count, _INT32), lanes.count)
    return builder.icmp_signed("<", positions, limit)


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The vector that starts at flat `index`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values), align=1)

    return Lanes(array.dtype)(array, types.intp), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """Write a vector from flat `index` on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), emit


def _partial_load(name: str, result_of: Callable[[Any], Lanes]) -> Any:
    def typed(typing: Any, array: Any, index: Any, count: Any, padding: Any) -> Any:
        lanes = result_of(array)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = ir.VectorType(context.get_value_type(array.dtype), lanes.count)
            address = builder.bitcast(
                _address(context, builder, array, values), stored.as_pointer()
            )
            result = cgutils.alloca_once(builder, stored)
            whole = builder.icmp_signed(">=", values[2], values[2].type(lanes.count))
            with builder.if_else(whole, likely=True) as (plain, masked):
                with plain:
                    builder.store(builder.load(address, align=1), result)
                with masked:
                    filler = context.cast(builder, values[3], padding, array.dtype)
                    rest = _broadcast(builder, filler, lanes.count)
                    mask = _first_lanes(builder, values[2], lanes)
                    function = f"llvm.masked.load.v{lanes.count}f{array.dtype.bitwidth}.p0"
                    loaded = _call(builder, function, stored, address, _INT32(1), mask, rest)
                    builder.store(loaded, result)
            wanted, value = context.get_value_type(lanes), builder.load(result)
            return value if stored == wanted else builder.fpext(value, wanted)

        return lanes(array, types.intp, types.intp, padding), emit

    typed.__name__ = name
    return intrinsic(typed)


load_first = _partial_load("load_first", lambda array: Lanes(array.dtype))
"""Like `load`, but reads at most `count` elements and fills the rest with `padding`."""
load_doubles = _partial_load("load_doubles", lambda array: Lanes(types.float64))
"""Like `load_first`, but gives float64 lanes from float32 too."""


@intrinsic
def store_first(typing: Any, array: Any, index: Any, count: Any, value: Any) -> Any:
    """Like `store`, but writes at most `count` elements."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(context, builder, array, values)
        whole = builder.icmp_signed(">=", values[2], values[2].type(lanes.count))
        with builder.if_else(whole, likely=True) as (plain, masked):
            with plain:
                builder.store(values[3], address, align=1)
            with masked:
                mask = _first_lanes(builder, values[2], lanes)
                name = f"llvm.masked.store.{_suffix(lanes)}.p0"
                _call(builder, name, ir.VoidType(), values[3], address, _INT32(1), mask)

    return types.void(array, types.intp, types.intp, lanes), emit


@intrinsic
def shift_bits(typing: Any, lanes: Any, places: Any) -> Any:
    """Each lane's bit pattern shifted left by `places`, or right if that is negative."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer = ir.IntType(lanes.dtype.bitwidth)
        bits = builder.bitcast(values[0], ir.VectorType(integer, lanes.count))
        amount = _broadcast(builder, integer(abs(places.literal_value)), lanes.count)
        shift = builder.shl if places.literal_value > 0 else builder.lshr
        return builder.bitcast(shift(bits, amount), values[0].type)

    return (lanes(lanes, places), emit) if isinstance(places, types.IntegerLiteral) else None


@intrinsic
def or_bits(typing: Any, lanes: Any, scalar: Any) -> Any:
    """Each lane's bit pattern combined with that of the float `scalar`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = ir.VectorType(ir.IntType(lanes.dtype.bitwidth), lanes.count)
        other = _as_lanes(context, builder, values[1], scalar, lanes)
        bits = builder.or_(builder.bitcast(values[0], integers), builder.bitcast(other, integers))
        return builder.bitcast(bits, values[0].type)

    return lanes(lanes, scalar), emit


def aligned_zeros(count: int, dtype: Any) -> Any:
    """Flat scratch space that starts on a cache line, so that no vector straddles two."""
    spare = np.zeros(count + LANE_BYTES, dtype)
    start = -spare.ctypes.data % LANE_BYTES // spare.itemsize
    return spare[start : start + count]


def _shuffle(name: str, pick: Callable[[int, int], int]) -> Any:
    """A function of two vectors that returns both, with lane i taken from pick(i, lanes)."""

    def typed(typing: Any, first: Any, second: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            lanes, order = first.count, ir.VectorType(_INT32, first.count)
            halves = [[pick(start + i, lanes) for i in range(lanes)] for start in (0, lanes)]
            shuffled = [builder.shuffle_vector(*values, order(half)) for half in halves]
            return context.make_tuple(builder, signature.return_type, shuffled)

        return types.UniTuple(first, 2)(first, second), emit

    typed.__name__ = name
    return intrinsic(typed)


deinterleave = _shuffle("deinterleave", lambda i, lanes: 2 * (i % lanes) + i // lanes)
"""The even and the odd elements of two consecutive vectors."""
interleave = _shuffle("interleave", lambda i, lanes: i // 2 + i % 2 * lanes)
"""The inverse of `deinterleave`."""


def _bit_counter(name: str, count: Callable[[Any, Any], Any]) -> Any:
    def typed(typing: Any, bits: Any) -> Any:
        return types.intp(types.intp), lambda context, builder, _, values: count(builder, *values)

    typed.__name__ = name
    return intrinsic(typed)


count_bits = _bit_counter("count_bits", lambda builder, bits: builder.ctpop(bits))
"""The number of set bits in an integer."""
lowest_bit = _bit_counter("lowest_bit", lambda builder, bits: builder.cttz(bits, cgutils.true_bit))
"""The position of the lowest set bit in an integer that is not zero."""


@intrinsic
def splat_bits(typing: Any, bits: Any) -> Any:
    """The float32 with the bit pattern `bits`, in every lane."""
    lanes = Lanes(types.float32)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        scalar = builder.bitcast(builder.trunc(values[0], _INT32), ir.FloatType())
        return _broadcast(builder, scalar, lanes.count)

    return lanes(types.intp), emit


@intrinsic
def load_one(typing: Any, array: Any, index: Any) -> Any:
    """The element at flat `index`, in every lane."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(array)(context, builder, values[0]).data
        return _broadcast(builder, builder.load(builder.gep(data, [values[1]])), lanes.count)

    return lanes(array, types.intp), emit


def _half_address(context: Any, builder: Any, array: Any, value: Any, index: Any) -> Any:
    half = ir.VectorType(context.get_value_type(array.dtype), Lanes(array.dtype).count // 2)
    return builder.bitcast(_address(context, builder, array, (value, index)), half.as_pointer())


def _lane_order(start: int, count: int) -> Any:
    return ir.VectorType(_INT32, count)(list(range(start, start + count)))


@intrinsic
def load_halves(typing: Any, array: Any, first: Any, second: Any) -> Any:
    """Half a vector from flat index `first`, then half from `second`."""
    lanes = Lanes(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        places = [_half_address(context, builder, array, values[0], at) for at in values[1:]]
        halves = [builder.load(place, align=1) for place in places]
        return builder.shuffle_vector(*halves, _lane_order(0, lanes.count))

    return lanes(array, types.intp, types.intp), emit


@intrinsic
def add_halves(typing: Any, array: Any, first: Any, second: Any, value: Any) -> Any:
    """Add a vector to the places that `load_halves` reads, which may overlap."""
    count = Lanes(array.dtype).count // 2

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for start, at in zip((0, count), values[1:3], strict=True):
            place = _half_address(context, builder, array, values[0], at)
            half = builder.shuffle_vector(values[3], values[3], _lane_order(start, count))
            builder.store(builder.fadd(builder.load(place, align=1), half), place, align=1)

    return types.void(array, types.intp, types.intp, Lanes(array.dtype)), emit


def _reduction(name: str, combine: Callable[..., Any]) -> Any:
    def typed(typing: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vector, count = values[0], lanes.count
            while count := count // 2:
                halves = [_lane_order(start, count) for start in (0, count)]
                vector = combine(
                    builder, *(builder.shuffle_vector(vector, vector, half) for half in halves)
                )
            return builder.extract_element(vector, _INT32(0))

        return lanes.dtype(lanes), emit

    typed.__name__ = name
    return intrinsic(typed)


total = _reduction("total", lambda builder, a, b: builder.fadd(a, b))
"""The sum of a vector's lanes."""
greatest = _reduction("greatest", _choice(">"))
"""The largest of a vector's lanes, none of which is NaN."""
