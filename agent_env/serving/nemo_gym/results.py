"""What became of each session, so that a repeated `verify` gets the same answer and a late seed is refused."""

from collections import OrderedDict

from agent_env.quoting import printable
from agent_env.serving.nemo_gym.records import SessionResult
from agent_env.serving.sessions import Session, Sessions

REMEMBERED, REASON_CHARS = 100_000, 300
LOST = SessionResult.masked(
    "session_lost", "The server has no such session. It was idle too long, or the server restarted."
)


class SessionResults:
    def __init__(self, sessions: Sessions) -> None:
        self._sessions = sessions
        self._results = OrderedDict[str, SessionResult]()

    def __contains__(self, key: str) -> bool:
        return key in self._results

    async def finish(self, key: str, stop: str = "model_stopped") -> SessionResult:
        """Ends the session, if it is open."""
        if session := await self._sessions.end(key, stop):
            self._remember(key, _result_of(session))
        return self._results.get(key, LOST)

    async def close(self, key: str) -> None:
        """Even one that was never seeded: its seed may still be on the way."""
        # One that is still open was never verified, as when the model's server has failed.
        self._remember(key, await self.finish(key, "abandoned"))

    def _remember(self, key: str, result: SessionResult) -> None:
        self._results[key] = result
        if len(self._results) > REMEMBERED:
            self._results.popitem(last=False)


def _result_of(session: Session) -> SessionResult:
    verdicts = [submission.verdict for submission in session.episode.submissions]
    if (reward := session.reward) is not None:
        correct = any(verdict.status == "correct" for verdict in verdicts)
        return SessionResult(reward=reward, correct=correct, submissions=len(verdicts))
    unmeasured = ((verdict.status, verdict.cause) for verdict in verdicts if not verdict.measured)
    otherwise = ("infra_error", session.failure) if session.failure else ("no_reward", "The reward formula gave None.")
    status, cause = next(unmeasured, otherwise)
    return SessionResult.masked(f"agent_env:{status}", printable(cause[:REASON_CHARS]))
