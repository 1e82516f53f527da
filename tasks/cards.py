"""A task's card: the TOML file beside it, with its split, difficulty, labels and size variants."""

import tomllib
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import ConfigDict, Field, StrictInt, ValidationError, model_validator

from agent_env import backward
from agent_env.errors import InputError
from agent_env.records import Difficulty, Record, Sizes, Split, Task
from agent_env.tasks.sizes import SizedSource

SMALL, LAUNCH_BOUND = "small", "launch_bound"
Values = tuple[Annotated[StrictInt, Field(ge=0)], ...]


class CardSizes(Record):
    model_config = ConfigDict(extra="forbid")

    names: tuple[str, ...] = Field(min_length=1)
    written_as: tuple[str, ...] = ()
    small: Values
    variants: tuple[Values, ...] = ()
    launch_bound: tuple[Values, ...] = ()

    @model_validator(mode="after")
    def _fit_the_names(self) -> Self:
        listed = [self.small, *self.variants, *self.launch_bound]
        for values in listed:
            if len(values) != len(self.names):
                raise ValueError(f"{list(values)} must have a number for each of the {len(self.names)} names")
            if listed.count(values) > 1:
                raise ValueError(f"{list(values)} is listed twice")
        return self


class Card(Record):
    model_config = ConfigDict(extra="forbid")

    format: Annotated[int, Field(ge=1, le=1)] = 1
    split: Split | None = None
    difficulty: Difficulty | None = None
    labels: tuple[str, ...] = ()
    sizes: CardSizes | None = None


class TaskFamily(NamedTuple):
    """A task as it is written, with the sizes that it can be given."""

    task: Task
    sizes: CardSizes | None = None

    def instances(self, which: Sizes = "all") -> list[Task]:
        """With `all`: the task as it is written, then its small size, then its other variants."""
        task, sizes = self
        if not sizes:
            return [task]
        source = SizedSource(task.source, sizes.names, sizes.written_as)
        others = [values for values in (*sizes.variants, *sizes.launch_bound) if values != source.written]
        named = [("", source.written), (f"@{SMALL}", sizes.small)]
        named += [(f"@{'x'.join(map(str, values))}", values) for values in others]

        def instance(suffix: str, values: Values) -> Task:
            is_quick = values in (sizes.small, *sizes.launch_bound) and LAUNCH_BOUND not in task.labels
            if not (suffix or is_quick):
                return task  # a copy of each would take much of a large table's memory
            labels = task.labels + (LAUNCH_BOUND,) * is_quick
            name = task.id.removesuffix(backward.SUFFIX)
            task_id = name + suffix + task.id.removeprefix(name)
            return task.model_copy(update={"id": task_id, "source": source.filled(values), "labels": labels})

        return [instance(*each) for each in {"default": named[:1], "small": named[1:2], "all": named}[which]]

    def changed(self, **fields: object) -> "TaskFamily":
        return TaskFamily(self.task.model_copy(update=fields), self.sizes)


def with_sizes(task: Task, sizes: CardSizes | None) -> TaskFamily:
    """Raises `ValueError` if the task's text lacks one of them."""
    if sizes:
        SizedSource(task.source, sizes.names, sizes.written_as)
    return TaskFamily(task, sizes)


def with_card(task: Task, card_path: Path | None) -> TaskFamily:
    if not card_path:
        return TaskFamily(task)
    try:
        card = Card.model_validate(tomllib.loads(card_path.read_text(encoding="utf-8-sig")))
        task = task.model_copy(update={"split": card.split, "difficulty": card.difficulty, "labels": card.labels})
        return with_sizes(task, card.sizes)
    except (OSError, ValueError) as error:
        raise InputError(f"can't use {card_path}: {fault_in(error)}") from error


def fault_in(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    fault = error.errors()[0]
    return ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
