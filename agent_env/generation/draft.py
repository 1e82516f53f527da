"""A task that is being written: its inputs, weights, lines, outputs and docstring, and the work that they come to."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import TypeVar

from agent_env.generation.dims import DIMS, SCALED, Shape, Size, elements, size_of

T = TypeVar("T")

FP8 = "float8_e4m3fn"
BYTES = {"float32": 4, "float16": 2, "bfloat16": 2, FP8: 1, "int64": 8, "int32": 4, "int8": 1, "uint8": 1, "bool": 1}
CASTS = {"float32": ".float()", "float16": ".half()", "bfloat16": ".bfloat16()"}


class Trait(Flag):
    """What is known of a value. A step that would do nothing to it, or fold into the step before, is not taken."""

    NONE = 0
    NORMALISED = auto()
    ACTIVATED = auto()
    POSITIVE = auto()
    SATURATED = auto()
    """Many of its elements are at one limit, so that its extremes say nothing."""
    LINEAR = auto()
    """A weight's product, with only linear steps since."""
    SCALED = auto()
    """By a weight for each channel."""
    SHIFTED = auto()
    ROW_SCALED = auto()
    """By a positive number for each row, which a norm would take out again."""
    GROUP_SCALED = auto()


class DeadEnd(Exception):
    """No step fits, or no size does. The draft is dropped."""


@dataclass(frozen=True)
class Value:
    name: str
    shape: Shape
    dtype: str = "float32"
    traits: Trait = Trait.NONE

    def __str__(self) -> str:
        return self.name

    @property
    def rows(self) -> Shape:
        return self.shape[:-1]

    @property
    def width(self) -> Size:
        return size_of(self.shape[-1])

    @property
    def wide(self) -> str:
        """Its expression in float32."""
        return self.cast("float32")

    def cast(self, dtype: str) -> str:
        return self.name if dtype == self.dtype else self.name + CASTS[dtype]


@dataclass(frozen=True)
class StepRule:
    write: Callable[["Draft", Value], Value]
    unless: Trait = Trait.NONE
    ranks: Collection[int] | None = None
    widens: bool = True
    """Whether it is given its operand in float32."""


def step(
    unless: Trait = Trait.NONE, ranks: Collection[int] | None = None, widens: bool = True
) -> Callable[[Callable[["Draft", Value], Value]], StepRule]:
    return lambda write: StepRule(write, unless, ranks, widens)


@dataclass
class Draft:
    rng: random.Random
    dtype: str
    """Of activations and of matrix products. All else is computed in float32."""

    outline: list[str] = field(default_factory=list)
    """Its steps, which decide its split."""
    choices: list[str] = field(default_factory=list)
    """The form of each step, such as which activation. Numbers, dtypes and layouts are not among them."""
    titles: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)

    multiples: dict[str, int] = field(default_factory=dict)
    """Each dim that it uses, with what that must be a multiple of."""
    limits: dict[str, int] = field(default_factory=dict)
    inputs: list[tuple[Value, str]] = field(default_factory=list)
    fixed: list[str] = field(default_factory=list)
    members: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    outputs: list[tuple[Value, str]] = field(default_factory=list)

    moved: list[tuple[Size, float]] = field(default_factory=list)
    """Elements that any kernel must read or write, with the bytes of each."""
    products: list[tuple[Size, float]] = field(default_factory=list)
    """Multiplications, with the share of them that no kernel can skip."""
    needed_share: float = 1.0
    """Of both, what masks leave."""
    weights: list[Size] = field(default_factory=list)
    temporaries: list[Size] = field(default_factory=list)
    _names: set[str] = field(default_factory=set)

    def pick(self, options: Mapping[str, T]) -> tuple[str, T]:
        self.choices.append(name := self.rng.choice(list(options)))
        return name, options[name]

    def maybe(self, option: str, chance: float = 0.5) -> bool:
        if taken := self.rng.random() < chance:
            self.choices.append(option)
        return taken

    def vary(self, *options: T) -> T:
        """A number or a layout, which doesn't make it another task."""
        return self.rng.choice(options)

    def say(self, title: str, note: str = "") -> None:
        self.titles.append(title)
        self.notes += [note] * bool(note)

    def enter(self, name: str, title: str, note: str = "") -> None:
        """For a step that is written in place, and is not a `StepRule`."""
        self.outline.append(name)
        self.say(title, note)

    def apply(self, steps: Sequence[StepRule], x: Value) -> Value:
        """One of the steps that fit, and that the task doesn't have yet."""
        fitting = [
            each
            for each in steps
            if not each.unless & x.traits
            and (each.ranks is None or len(x.shape) in each.ranks)
            and each.write.__name__ not in self.outline
        ]
        if not fitting:
            raise DeadEnd
        chosen = self.rng.choice(fitting)
        self.outline.append(chosen.write.__name__)
        return chosen.write(self, self.widened(x) if chosen.widens else x)

    @property
    def has_activation(self) -> bool:
        """Most leave large values as they are, so a maximum after one could do without it."""
        return any(name.endswith("activation") for name in self.outline)

    def dim(self, name: str) -> Size:
        assert name in DIMS or name in SCALED
        self.multiples.setdefault(name, 1)
        return Size((name,))

    def divisible(self, size: Size | int, by: int) -> None:
        size = size_of(size)
        name = size.names[-1]
        self.multiples[name] = math.lcm(self.multiples[name], (size.factor / by).denominator)

    def name(self, hint: str) -> str:
        names = (hint, *(f"{hint}_{number}" for number in range(2, len(self._names) + 3)))
        self._names.add(name := next(each for each in names if each not in self._names))
        return name

    def input(
        self,
        hint: str,
        shape: Shape,
        draw: str = "torch.randn({args})",
        dtype: str | None = None,
        *,
        fixed: bool = False,
        passes: float = 1,
    ) -> Value:
        """`passes` is how much of it must be moved: 2 if it is written too, and 0 for a table that is only sampled."""
        value = Value(self.name(hint), shape, dtype or self.dtype)
        sizes = ", ".join(map(str, shape))
        typed = "" if value.dtype in ("float32", "int64") else f", dtype=torch.{value.dtype}"
        as_tuple = f"({sizes}{',' * (len(shape) == 1)})"
        self.inputs.append((value, draw.format(args=sizes + typed, sizes=sizes, shape=as_tuple, dtype=typed)))
        self.fixed += [value.name] * fixed
        self.moved.append((elements(shape), BYTES[value.dtype] * passes))
        return value

    def indices(self, hint: str, shape: Shape, end: Size | int | str, start: Size | int = 0) -> Value:
        return self.input(hint, shape, f"torch.randint({start}, {end}, {{shape}}{{dtype}})", "int64")

    def positive(self, hint: str, shape: Shape, spread: float = 1.0, least: float = 0.5) -> Value:
        draw = "torch.rand({args})" + f" * {spread:g}" * (spread != 1) + f" + {least:g}" * bool(least)
        return self.input(hint, shape, draw, "float32", fixed=True)

    def member(self, hint: str, expression: str, *weights: Size | int) -> str:
        self.members.append(f"{(name := f'self.{self.name(hint)}')} = {expression}")
        self.weights.append(elements(weights))
        return name

    def parameter(self, hint: str, shape: Shape, fill: str = "torch.ones({})") -> str:
        return self.member(hint, f"nn.Parameter({fill.format(', '.join(map(str, shape)))})", *shape)

    @property
    def dtype_argument(self) -> str:
        return "" if self.dtype == "float32" else f", dtype=torch.{self.dtype}"

    def let(self, hint: str, code: str, shape: Shape, traits: Trait = Trait.NONE, dtype: str = "float32") -> Value:
        value = Value(self.name(hint), shape, dtype, traits)
        self.lines.append(f"{value} = {code}")
        self.temporaries.append(elements(shape))
        return value

    def update(self, x: Value, code: str) -> Value:
        """Under the same name, which frees the earlier value. The result is in float32."""
        self.lines.append(f"{x} = {code}")
        return replace(x, dtype="float32")

    def widened(self, x: Value) -> Value:
        if x.dtype == "float32":
            return x
        if any(x.name == each.name for each, _ in self.outputs):
            return self.let(f"{x}_fp32", x.wide, x.shape, x.traits)
        self.temporaries.append(elements(x.shape))
        name, _, code = (self.lines or [""])[-1].partition(" = ")
        if name == x.name:
            self.lines.pop()
            return self.update(x, f"({code}).float()" if " @ " in code and code[0] != "(" else f"{code}.float()")
        return self.update(x, x.wide)

    def output(self, x: Value, dtype: str | None = None) -> Value:
        dtype = dtype or x.dtype
        self.outputs.append((replace(x, dtype=dtype), x.cast(dtype)))
        self.moved.append((elements(x.shape), BYTES[dtype]))
        return x

    def multiply(self, *sizes: Size | int, share: float = 1.0) -> None:
        self.products.append((elements(sizes), share))


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
