"""What a reader could not read of a run."""

from dataclasses import dataclass, field

NAMED = 5


@dataclass
class Damage:
    episodes: set[str] = field(default_factory=set)
    tasks: set[str] = field(default_factory=set)
    in_the_database: bool = False
    """Whether SQLite's own pages are damaged, and not only the text of a record."""

    def in_words(self) -> str:
        """Empty if there is none."""
        parts = [f"{kind} {_listed(ids)}" for kind, ids in (("episodes", self.episodes), ("tasks", self.tasks)) if ids]
        return f"Damaged records were left out: {'; '.join(parts)}." if parts else ""


def _listed(ids: set[str]) -> str:
    return ", ".join(map(repr, sorted(ids)[:NAMED])) + f" and {len(ids) - NAMED:,} more" * (len(ids) > NAMED)
