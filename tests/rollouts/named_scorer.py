"""A scorer whose verdict the submission names. As a program, it is `agent-env` with that scorer."""

from unittest.mock import patch

from agent_env.cli import main
from agent_env.jobs import PrepareJob, Receipt, SanitizeJob, ScoreJob, ToolJob
from agent_env.records import Machine, SanitizeResult
from agent_env.tools.feedback import with_feedback
from tests.runs.samples import verdict


class NamedScorer:
    """The code's first word is the status. A task whose source holds one of `unfit` is a `task_error`."""

    capacity = 2

    def __init__(self):
        self.scored, self.validated, self.unfit, self.gpu = [], [], [], None
        self.prepared = []

    def installed(self):
        return patch("agent_env.executors.local_executor", lambda *_: self)

    def machine(self):
        machine = Machine(sandbox="none", gpu=None, cpu="a test's", torch="2", compiler="g++", cuda=None)
        return machine.model_copy(update={"gpu": self.gpu})

    def run(self, job):
        if isinstance(job, PrepareJob):
            self.prepared.append(job.task.id)
            return Receipt()
        if isinstance(job, SanitizeJob):
            is_faulty = "overruns" in job.kernel_code
            return SanitizeResult(status="runtime_error" if is_faulty else "correct", found_a_fault=is_faulty)
        if isinstance(job, ToolJob):
            return job.result_type(status="correct")
        return self.score(job.task, job.kernel_code) if isinstance(job, ScoreJob) else self.validate(job.task)

    def score(self, task, code):
        self.scored.append(code)
        return self._verdict(code.split()[0], task)

    def validate(self, task):
        self.validated.append(task.id)
        return self._verdict("task_error" if any(word in task.source for word in self.unfit) else "correct", task)

    def close(self):
        pass

    def _verdict(self, status, task):
        return with_feedback(verdict(status, task=task, cause="" if status == "correct" else "as scripted"))


if __name__ == "__main__":
    with NamedScorer().installed():
        main()
