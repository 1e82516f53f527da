"""What Prometheus is told."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from agent_env.records import Verdict

SECONDS = (0.1, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.responses = Counter("agent_env_responses", "HTTP responses", ["code"], registry=registry)
        self.submissions = Gauge("agent_env_submissions", "Submissions being scored or waiting", registry=registry)
        self.episodes = Gauge("agent_env_episodes", "Open episodes", registry=registry)
        self.expired = Counter("agent_env_episodes_expired", "Episodes dropped for being idle", registry=registry)
        self.unrecorded = Gauge("agent_env_episodes_unrecorded", "Episodes not on disk", ["state"], registry=registry)
        self._verdicts = Counter("agent_env_verdicts", "Verdicts", ["status", "cached"], registry=registry)
        self._seconds = Histogram(
            "agent_env_verdict_seconds", "From taking a submission to its verdict", buckets=SECONDS, registry=registry
        )

    def count(self, verdict: Verdict, seconds: float) -> None:
        self._verdicts.labels(verdict.status, str(verdict.cached).lower()).inc()
        self._seconds.observe(seconds)


class CountResponses:
    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._metrics = app, metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def counted(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._metrics.responses.labels(int(message["status"])).inc()
            await send(message)

        await self._app(scope, receive, counted)
