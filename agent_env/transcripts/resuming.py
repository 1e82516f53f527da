"""Makes room in a run for its inputs as they are now. An id names a place, and logs are rotated and trimmed."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from itertools import count

from agent_env.runs.folder import RunWriter
from agent_env.runs.records import StoredEpisode
from agent_env.transcripts.records import Entry, Message, ParsedTranscript

# `places` are the inputs' transcripts, and `displaced` the stored episodes that are no longer at their own.
SCHEMA = """
CREATE TABLE places (id TEXT PRIMARY KEY, digest TEXT, state TEXT, editable INTEGER);
CREATE INDEX places_by_digest ON places (digest, state);
CREATE TABLE displaced (id TEXT PRIMARY KEY, source TEXT, record TEXT, moved_to TEXT);
CREATE TABLE files (source TEXT PRIMARY KEY, kept INTEGER, displaced INTEGER);
"""
COUNT = """
INSERT INTO files VALUES (?1, ?2, 1 - ?2)
ON CONFLICT DO UPDATE SET kept = kept + ?2, displaced = displaced + 1 - ?2
"""
# A file that still has half of its transcripts where they were was edited, and not replaced.
REPLACED = """
SELECT displaced.id, record FROM displaced JOIN places USING (id) JOIN files ON files.source = displaced.source
WHERE moved_to IS NULL AND NOT (state = 'new' AND (editable OR files.kept >= files.displaced))
"""
# These are no logs, so what is new under an old name is the same episode again.
EDITED_IN_PLACE = ("run", "kernelbench")


def make_room(run: RunWriter, entries: Iterable[Entry]) -> int:
    """An episode follows its transcript to a new place. One whose transcript is gone stays, under another id.

    Returns the number of entries, since counting them would parse them all again.
    """
    count = 0
    with closing(sqlite3.connect("")) as plan:  # in a temporary file, so that memory stays flat
        plan.executescript(SCHEMA)
        for entry in entries:
            count += 1
            transcript = entry.transcript
            editable = transcript.format in EDITED_IN_PLACE or entry.id.endswith(".py")
            place = entry.id, _digest(transcript), _state(transcript, run.episode(entry.id)), editable
            plan.execute("REPLACE INTO places VALUES (?, ?, ?, ?)", place)
        for episode in run.episodes():
            if episode.messages:
                _find_its_place(plan, episode)
        # First those that only the run still has, in case this is interrupted.
        for episode_id, record in plan.execute(REPLACED):
            _move(run, record, spare := _spare_id(run, episode_id), "its file has since been replaced")
            _leave(run, record, spare)
        moved = "SELECT record, moved_to FROM displaced WHERE moved_to IS NOT NULL"
        for record, place in plan.execute(moved):
            _leave(run, record, place)
        for record, place in plan.execute(moved):
            _move(run, record, place)
    return count


def _state(transcript: ParsedTranscript, stored: StoredEpisode | None) -> str:
    if not transcript.messages:
        return "empty"
    if not stored or not stored.messages or stored.source_step not in (None, transcript.step):
        return "new"
    *earlier, last = stored.messages
    now = transcript.messages[: len(stored.messages)]
    return "kept" if list(now[:-1]) == earlier and _begins_with(now[-1], last) else "new"


def _begins_with(message: Message, start: Message) -> bool:
    """A log that was still being written has grown, its last message too."""
    return all(
        value == message.get(key) or (isinstance(value, str | list) and (message.get(key) or ())[: len(value)] == value)
        for key, value in start.items()
        if value
    )


def _find_its_place(plan: sqlite3.Connection, episode: StoredEpisode) -> None:
    place = plan.execute("SELECT state FROM places WHERE id = ?", (episode.id,)).fetchone()
    kept = place == ("kept",)
    if place:
        plan.execute(COUNT, (episode.source, kept))
    if kept:
        return
    claim = """UPDATE places SET state = 'taken'
        WHERE id = (SELECT id FROM places WHERE digest = ? AND state = 'new' LIMIT 1) RETURNING id"""
    (moved_to,) = plan.execute(claim, (_digest(episode),)).fetchone() or (None,)
    if place or moved_to:
        record = json.dumps(episode.model_dump(exclude_computed_fields=True))
        plan.execute("INSERT INTO displaced VALUES (?, ?, ?, ?)", (episode.id, episode.source, record, moved_to))


def _spare_id(run: RunWriter, episode_id: str) -> str:
    return next(name for number in count(1) if not run.episode(name := f"{episode_id}~{number}"))


def _move(run: RunWriter, record: str, episode_id: str, why: str = "") -> None:
    episode = StoredEpisode.model_validate(json.loads(record))
    run.put(episode.model_copy(update={"id": episode_id, "detail": "; ".join(filter(None, (episode.detail, why)))}))


def _leave(run: RunWriter, record: str, place: str) -> None:
    emptied = {"messages": (), "turns": (), "submissions": (), "outcome": "skipped", "stop_reason": "moved"}
    run.put(StoredEpisode.model_validate(json.loads(record) | emptied | {"detail": f"it is now {place}"}))


def _digest(each: StoredEpisode | ParsedTranscript) -> str:
    step = each.source_step if isinstance(each, StoredEpisode) else each.step
    return hashlib.sha256(json.dumps([step, each.messages]).encode()).hexdigest()
