"""A task's card: the TOML file beside it, with its split, difficulty, labels and size variants."""

import tomllib
from pathlib import Path
from typing import Annotated, Self

from pydantic import ConfigDict, Field, StrictInt, ValidationError, model_validator

from agent_env.errors import InputError
from agent_env.records import Difficulty, Record, Split, Task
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


def instances_of(task: Task, card_path: Path) -> list[Task]:
    """The task as it is written, then its small size, then its other variants."""
    if not card_path.exists():
        return [task]
    try:
        card = Card.model_validate(tomllib.loads(card_path.read_text(encoding="utf-8-sig")))
        task = task.model_copy(update={"split": card.split, "difficulty": card.difficulty, "labels": card.labels})
        return _at_each_size(task, card.sizes) if card.sizes else [task]
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"can't use {card_path}: {'.'.join(map(str, fault['loc']))}: {fault['msg']}") from None
    except (OSError, ValueError) as error:
        raise InputError(f"can't use {card_path}: {error}") from error


def _at_each_size(task: Task, sizes: CardSizes) -> list[Task]:
    source = SizedSource(task.source, sizes.names, sizes.written_as)

    def instance(task_id: str, values: Values) -> Task:
        labels = task.labels + (LAUNCH_BOUND,) * (values in (sizes.small, *sizes.launch_bound))
        return task.model_copy(update={"id": task_id, "source": source.filled(values), "labels": labels})

    others = [values for values in (*sizes.variants, *sizes.launch_bound) if values != source.written]
    return [
        instance(task.id, source.written),
        instance(f"{task.id}@{SMALL}", sizes.small),
        *(instance(f"{task.id}@{'x'.join(map(str, values))}", values) for values in others),
    ]
