"""Integers, pointers and loops for routines that are written instruction by instruction."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partialmethod
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from reference_engine.fast.target import LANES
from reference_engine.fast.vector import BITS, FLOATS, Vector, call_llvm

Number: TypeAlias = "Word | int"
_INT, _LANE = ir.IntType(64), ir.IntType(32)


class Word:
    """An integer or a pointer. As with `Vector`, arithmetic on it writes the instructions."""

    def __init__(self, builder: ir.IRBuilder, value: ir.Value) -> None:
        self.builder, self.value = builder, value

    def _new(self, value: ir.Value) -> "Word":
        return Word(self.builder, value)

    def _arithmetic(self, instruction: str, other: Number) -> "Word":
        return self._new(getattr(self.builder, instruction)(self.value, _raw(other)))

    def _compare(self, relation: str, other: Number) -> "Word":
        return self._new(self.builder.icmp_signed(relation, self.value, _raw(other)))

    __sub__ = partialmethod(_arithmetic, "sub")
    __mul__ = partialmethod(_arithmetic, "mul")
    __floordiv__ = partialmethod(_arithmetic, "udiv")
    __lt__ = partialmethod(_compare, "<")
    __gt__ = partialmethod(_compare, ">")

    def __add__(self, other: Number) -> "Word":
        if isinstance(self.value.type, ir.PointerType):
            return self._new(self.builder.gep(self.value, [_raw(other)]))
        return self._arithmetic("add", other)

    def __getitem__(self, index: Number) -> "Word":
        return self._new(self.builder.load((self + index).value))

    def choose(self, if_true: Number, if_false: Number) -> "Word":
        return self._new(self.builder.select(self.value, _raw(if_true), _raw(if_false)))

    def at_most(self, limit: Number) -> "Word":
        return (self < limit).choose(self, limit)

    def constant(self, value: float) -> Vector:
        return Vector.filled(self.builder, value)

    def broadcast(self) -> Vector:
        """The float at this address, in every lane."""
        return Vector(self.builder, self._splat(self.builder.load(self.value), FLOATS))

    def load(self) -> Vector:
        return Vector(self.builder, self.builder.load(self._vector_address(), align=4))

    def store(self, vector: Vector) -> None:
        self.builder.store(vector.value, self._vector_address(), align=4)

    def load_first(self, count: "Word", fill: float = 0) -> Vector:
        """Load `count` lanes, and touch no memory beyond them."""
        rest = self.constant(fill)
        result = Local(rest)
        with self.builder.if_else((count < LANES).value) as (some, every):
            with some:
                operands = self._vector_address(), _LANE(4), count._lanes(), rest.value
                value = call_llvm(self.builder, f"masked.load.v{LANES}f32.p0", FLOATS, *operands)
                result.set(Vector(self.builder, value))
            with every:
                result.set(self.load())
        return result.get()

    def store_first(self, count: "Word", vector: Vector) -> None:
        with self.builder.if_else((count < LANES).value) as (some, every):
            with some:
                operands = vector.value, self._vector_address(), _LANE(4), count._lanes()
                call_llvm(self.builder, f"masked.store.v{LANES}f32.p0", ir.VoidType(), *operands)
            with every:
                self.store(vector)

    def _lanes(self) -> ir.Value:
        """A mask of this many lanes."""
        limit = self._splat(self.builder.trunc(self.value, _LANE), BITS)
        return self.builder.icmp_signed("<", BITS(list(range(LANES))), limit)

    def _vector_address(self) -> ir.Value:
        return self.builder.bitcast(self.value, FLOATS.as_pointer())

    def _splat(self, scalar: ir.Value, kind: ir.VectorType) -> ir.Value:
        first = self.builder.insert_element(kind(None), scalar, _LANE(0))
        return self.builder.shuffle_vector(first, first, BITS(None))


def _raw(number: Number) -> ir.Value:
    return number.value if isinstance(number, Word) else _INT(number)


class Local:
    """A `Word` or a `Vector` that a loop changes. LLVM keeps it in a register."""

    def __init__(self, first: Word | Vector) -> None:
        self._kind, self._builder = type(first), first.builder
        self._slot = cgutils.alloca_once_value(first.builder, first.value)

    def get(self) -> Any:
        return self._kind(self._builder, self._builder.load(self._slot))

    def set(self, new: Word | Vector) -> None:
        self._builder.store(new.value, self._slot)


@contextmanager
def chunks(total: Word, size: int | Callable[[Word], Word]) -> Iterator[tuple[Word, Word]]:
    """Loop over the start and the length of each chunk of `range(total)`.

    `size` is the length of a chunk, or a function from what is left to that length.
    """
    builder, done = total.builder, Local(Word(total.builder, _INT(0)))
    test, body, end = (builder.append_basic_block() for _ in range(3))
    builder.branch(test)
    builder.position_at_end(test)
    start = done.get()
    builder.cbranch((start < total).value, body, end)
    builder.position_at_end(body)
    stride = size(total - start) if callable(size) else size
    yield start, (total - start).at_most(stride)
    done.set(start + stride)
    _keep_rolled(builder.module, builder.branch(test))
    builder.position_at_end(end)


@contextmanager
def each(total: Word) -> Iterator[Word]:
    """Loop over `range(total)`."""
    with chunks(total, 1) as (index, _):
        yield index


def _keep_rolled(module: ir.Module, jump: ir.Instruction) -> None:
    """The bodies are wide already, so unrolling would only add compile time."""
    option = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    loop = module.add_metadata([ir.MetaDataString(module, str(len(module.metadata)))])
    loop.operands = (loop, option)  # LLVM wants a loop's node to begin with itself
    jump.set_metadata("llvm.loop", loop)


def cases(selector: Word, values: Sequence[int]) -> Iterator[int]:
    """A switch: what the caller writes for each value runs when `selector` equals it."""
    builder = selector.builder
    end = builder.append_basic_block()
    switch = builder.switch(selector.value, end)
    for value in values:
        block = builder.append_basic_block()
        switch.add_case(_INT(value), block)
        builder.position_at_end(block)
        yield value
        builder.branch(end)
    builder.position_at_end(end)
