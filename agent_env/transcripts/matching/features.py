"""The names and constants by which a text can betray the task that it is about."""

import ast
import re
from functools import cached_property
from typing import NamedTuple

WORD = re.compile(r"[a-z_][a-z0-9_]*+")
PART = re.compile(r"[A-Z]?[a-z]++|[A-Z]++(?![a-z])")
NUMBER = re.compile(r"(?<![\w.])\d{1,3}(?:,\d{3})++(?![\d,])|(?<![\w.])\d{1,12}+(?!\w|\.\d)")
SETTING = re.compile(r"\b([a-z_][a-z0-9_]*+)[`*]{0,2} ?(?:=|:|is) ?[`*]{0,2}(\d{1,12}+)(?!\w|\.\d)")
SHAPE = re.compile(r"(?<![\w.])\d{1,12}+(?: ?[,x\u00d7] ?\d{1,12}+)++")
# What any talk of kernels holds, or any layer is given. A small library can't show that these are common.
COMMON = frozenset(
    re.findall(
        r"\w+",
        """
        self torch nn functional math model module forward __init__ super get_inputs get_init_inputs tensor
        rand randn randint empty zeros ones full zeros_like empty_like new_zeros new_full arange register_buffer
        parameter float float32 int int32 int64 long bool tuple list dtype device shape size view reshape contiguous
        unsqueeze squeeze item range len append tolist return none true false
        input inputs input_tensor output outputs out result data value values index idx mask target targets predictions
        batch batch_size count dim dims axis keepdim length width height depth channels features input_shape rows cols
        in_channels out_channels in_features out_features num_features num_channels num_classes num_groups num_layers
        input_size output_size hidden_size hidden_dim kernel_size stride padding output_padding dilation groups
        weight weights bias bias_shape scale alpha beta gamma eps seq_len src dst sum and the with for
        """,
    )
)


class TaskFeatures(NamedTuple):
    family: str
    """The same for tasks that differ only in their numbers."""
    names: frozenset[str]
    title: frozenset[str]
    """The words of its id."""
    sizes: frozenset[str]
    """Numbers, `name=number` and `numberxnumber`."""


class Text:
    def __init__(self, text: str) -> None:
        self._text, self.words = text, words_in(text)

    @cached_property
    def sizes(self) -> set[str]:
        return sizes_in(self._text)


def features_of(task_id: str, tree: ast.Module) -> TaskFeatures:
    names, sizes = set[str](), set[str]()
    for node in ast.walk(tree):
        if name := getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None):
            names.add(name.lower())
        sizes.update(_sizes_in(node))
    skeleton = " ".join(type(node).__name__ for node in ast.walk(tree) if not isinstance(node, ast.Expr | ast.Constant))
    return TaskFeatures(
        family=f"{skeleton} {sorted(names)}",
        names=frozenset(filter(is_rare, names)),
        title=frozenset(filter(is_rare, map(str.lower, PART.findall(task_id.rpartition("/")[2])))),
        sizes=frozenset(sizes),
    )


def is_rare(name: str) -> bool:
    return len(name) > 2 and name.lower() not in COMMON


def words_in(text: str) -> set[str]:
    """Each name, and the parts of each: `rbf_kernel` speaks of `rbf`."""
    words = set(WORD.findall(text.lower()))
    return words | {part for word in words if "_" in word for part in word.split("_")}


def sizes_in(text: str) -> set[str]:
    text = text.lower()
    sizes = {number.replace(",", "") for number in NUMBER.findall(text)}
    sizes.update(f"{name}={number}" for name, number in SETTING.findall(text))
    sizes.update("x".join(re.findall(r"\d+", shape)) for shape in SHAPE.findall(text))
    return sizes


def _sizes_in(node: ast.AST) -> list[str]:
    if number := _whole_number(node):
        return [number]
    if isinstance(node, ast.Assign):
        pairs = zip(_elements(node.targets[0]), _elements(node.value), strict=False)
        settings = [(name.id, _whole_number(value)) for name, value in pairs if isinstance(name, ast.Name)]
        return [f"{name.lower()}={number}" for name, number in settings if number]
    if isinstance(node, ast.Call | ast.Tuple):
        numbers = [_whole_number(each) for each in (node.args if isinstance(node, ast.Call) else node.elts)]
        return ["x".join(numbers)] if len(numbers) > 1 and all(numbers) else []
    return []


def _whole_number(node: ast.AST) -> str:
    value = node.value if isinstance(node, ast.Constant) else None
    return str(value) if type(value) is int and value < 10**12 else ""


def _elements(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, ast.Tuple) else [node]
