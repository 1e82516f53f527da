"""What became of each session, so that a repeated `verify` gets the same answer and a late seed is refused."""

from collections import OrderedDict

from agent_env.quoting import printable
from agent_env.serving.nemo_gym.records import Outcome
from agent_env.serving.sessions import Session, Sessions

REMEMBERED, REASON_CHARS = 100_000, 300
LOST = Outcome.masked("session_lost", "The server has no such session. It was idle too long, or the server restarted.")


class Ledger:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._outcomes = OrderedDict[str, Outcome]()

    def __contains__(self, key: str) -> bool:
        return key in self._outcomes

    async def settle(self, key: str) -> Outcome:
        """Ends the session, if it is open."""
        if session := await self._sessions.end(key):
            self._remember(key, _outcome_of(session))
        return self._outcomes.get(key, LOST)

    async def close(self, key: str) -> None:
        """Even one that was never seeded: its seed may still be on the way."""
        self._remember(key, await self.settle(key))

    def _remember(self, key: str, outcome: Outcome) -> None:
        self._outcomes[key] = outcome
        if len(self._outcomes) > REMEMBERED:
            self._outcomes.popitem(last=False)


def _outcome_of(session: Session) -> Outcome:
    verdicts = [submission.verdict for submission in session.episode.submissions]
    if (reward := session.reward) is not None:
        correct = any(verdict.status == "correct" for verdict in verdicts)
        return Outcome(reward=reward, correct=correct, submissions=len(verdicts))
    unmeasured = ((verdict.status, verdict.cause) for verdict in verdicts if verdict.reward is None)
    status, cause = next(unmeasured, ("infra_error", session.failure or ""))
    return Outcome.masked(f"agent_env:{status}", printable(cause[:REASON_CHARS]))
