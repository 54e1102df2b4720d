"""Compiles kernels with Numba, and gives them two operations that it lacks, written in LLVM's terms."""

import fcntl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import reduce, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

from llvmlite import ir
from numba import extending, njit, types
from numba.core.caching import FunctionCache
from numba.core.cgutils import voidptr_t
from numba.core.compiler_lock import global_compiler_lock

# Its stub does not know that callers leave out the first argument.
intrinsic: Callable[[Callable[..., Any]], Callable[..., Any]] = extending.intrinsic

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

CACHE_LINE = 64
LANES = 32
"""Values that `dots` multiplies at once."""
BLOCK = LANES // 4
"""Rows that `dots` takes at once."""
_I32 = ir.IntType(32)
_PATIENCE_S = 30
"""For another process that compiles the same kernel. It may have been stopped."""


def compiled(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Compiles a function at its first call, and caches the result on disk."""
    # Not all of fastmath: a damaged model's NaN must reach the list, and never become an index.
    kernel = njit(nogil=True, fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")(function)
    return cast("Callable[Arguments, Result]", cached(kernel))


def cached(kernel: Any) -> Any:
    """Has a kernel keep what it compiles on disk. Of processes that need it at once, one compiles it."""
    with suppress(RuntimeError):  # No folder is writable, so each process compiles for itself.
        kernel._cache = _OptionalCache(kernel.py_func)  # type: ignore[no-untyped-call]
        source = Path(kernel.py_func.__code__.co_filename)
        lock = Path(kernel._cache.cache_path, f"{source.stem}.{kernel.__name__}.lock")
        kernel.compile = _in_turn(lock)(kernel.compile)
    return kernel


@contextmanager
def _in_turn(lock: Path) -> Iterator[None]:
    """Waits for the lock, and goes on without it where it cannot be had."""
    deadline = time.monotonic() + _PATIENCE_S
    # Numba's own lock comes first, or two threads could each hold the one that the other waits for.
    with global_compiler_lock, ExitStack() as stack:
        with suppress(OSError):
            file = stack.enter_context(lock.open("a"))
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.02)
        yield


class _OptionalCache(FunctionCache):
    """Numba's own cache raises for a damaged file or a full disk, where it could simply compile."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)  # type: ignore[no-untyped-call]
        except Exception:  # Unpickling damaged bytes can raise anything.
            with suppress(OSError):  # It leaves an empty index, to which this process adds what it compiles.
                self.flush()  # type: ignore[no-untyped-call]
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, result)  # type: ignore[no-untyped-call]


def interruptible(kernel: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Lets Ctrl-C through a kernel that returns a tuple of arrays, where Numba raises SystemErrors."""

    @wraps(kernel)
    def call(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        try:
            return kernel(*arguments, **named)
        except SystemError as error:
            first: BaseException = error
            while first.__cause__:
                first = first.__cause__
            raise first from None

    return call


def _bytes_at(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    element = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return builder.bitcast(element, voidptr_t)


def _size_of(context: Any, kind: Any) -> int:
    size: int = context.get_abi_sizeof(context.get_data_type(kind.dtype))
    return size


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Starts to load the element at a contiguous array's flat `index`, which may be out of bounds."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start = _bytes_at(context, builder, array, *arguments)
        kind = ir.FunctionType(ir.VoidType(), [voidptr_t, _I32, _I32, _I32])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        # An element as long as a line seldom starts on one, so it reaches into one more.
        for offset in range(0, _size_of(context, array) + 1, CACHE_LINE):
            # For reading, as data, into the second cache, where more loads can wait than in the first.
            builder.call(function, [builder.gep(start, [_I32(offset)]), _I32(0), _I32(2), _I32(1)])

    return types.void(array, types.intp), generate


@intrinsic
def dots(typing: Any, rows: Any, picks: Any, query: Any, products: Any, start: Any) -> Any:
    """Sets `BLOCK` of the int32 `products`, from `start`: the int8 `rows` at `picks` times an int16 `query`.

    The rows' type says how wide they are. Summing several at once shares most of the shuffles.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        table, picked, vector, results, first = arguments

        def widened(at: Any, bits: int, lane: int) -> Any:
            lanes = builder.bitcast(at, ir.VectorType(ir.IntType(bits), LANES).as_pointer())
            values = builder.load(builder.gep(lanes, [_I32(lane)]), align=1)
            return builder.sext(values, ir.VectorType(_I32, LANES))

        def folded(left: Any, right: Any, count: int, run: int) -> Any:
            """Joins the two, and makes `count` sums by adding each `run` of values to the next."""
            firsts = [place for place in range(2 * count) if not place // run % 2]
            masks = (ir.VectorType(_I32, count)([each + shift for each in firsts]) for shift in (0, run))
            return builder.add(*(builder.shuffle_vector(left, right, mask) for mask in masks))

        def row_sums(place: int) -> Any:
            pick = builder.bitcast(_bytes_at(context, builder, picks, picked, first), _I32.as_pointer())
            row = _bytes_at(context, builder, rows, table, builder.load(builder.gep(pick, [_I32(place)])))
            terms = (builder.mul(widened(row, 8, lane), factor) for lane, factor in enumerate(factors))
            # Adding neighbours is the shape that processors have one instruction for.
            return reduce(builder.add, (folded(each, each, LANES // 2, 1) for each in terms))

        at = _bytes_at(context, builder, query, vector, _I32(0))
        factors = [widened(at, 16, lane) for lane in range(_size_of(context, rows) // LANES)]
        sums = [row_sums(place) for place in range(BLOCK)]
        run = LANES // 2
        while len(sums) > 1:
            run //= 2
            sums = [folded(*pair, LANES // 2, run) for pair in zip(sums[::2], sums[1::2], strict=True)]
        block = folded(sums[0], sums[0], BLOCK, 1)
        to = builder.bitcast(_bytes_at(context, builder, products, results, first), block.type.as_pointer())
        builder.store(block, to, align=4)

    return types.void(rows, picks, query, products, types.intp), generate
