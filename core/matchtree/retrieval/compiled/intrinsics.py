"""How the kernels are compiled, and two things that Numba has no words for, in LLVM's portable terms."""

from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic

from matchtree.retrieval.compiled.codes import LANES

_I32 = ir.IntType(32)

# Not all of fastmath: a damaged model's NaN must reach the list, and never become an index.
compiled = njit(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy", cache=True)


def _address(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [index])


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts to load the cache line of a contiguous array's flat `index`, which may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *arguments), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _I32, _I32, _I32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _I32(0), _I32(3), _I32(1)])  # For reading, into every cache, data.

    return types.void(array, types.intp), generate


@intrinsic
def dot(typing: Any, digits: Any, start: Any, query: Any, blocks: Any) -> Any:
    """The product of int8 `digits`, from a flat `start`, and an int16 `query`, over `blocks` of LANES."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def widened(kind: Any, array: Any, index: Any) -> Any:
            lanes = ir.VectorType(ir.IntType(kind.dtype.bitwidth), LANES)
            address = builder.bitcast(_address(context, builder, kind, array, index), lanes.as_pointer())
            return builder.sext(builder.load(address, align=1), ir.VectorType(_I32, LANES))

        half = ir.VectorType(_I32, LANES // 2)
        total = cgutils.alloca_once(builder, half)
        builder.store(half(None), total)
        with cgutils.for_range(builder, arguments[3]) as loop:
            offset = builder.mul(loop.index, loop.index.type(LANES))
            products = builder.mul(
                widened(digits, arguments[0], builder.add(arguments[1], offset)),
                widened(query, arguments[2], offset),
            )
            # Adding neighbours is the shape that processors have one instruction for.
            pairs = [
                builder.shuffle_vector(products, products, half(list(range(n, LANES, 2)))) for n in (0, 1)
            ]
            builder.store(builder.add(builder.load(total), builder.add(*pairs)), total)
        name = f"llvm.vector.reduce.add.v{LANES // 2}i32"
        reduce = cgutils.get_or_insert_function(builder.module, ir.FunctionType(_I32, [half]), name)
        return builder.call(reduce, [builder.load(total)])

    return types.int32(digits, types.intp, query, types.intp), generate
