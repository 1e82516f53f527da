"""The names under which a task's and a model's files are imported. Imports no torch, so the supervisor can use them."""

TASK_MODULE, SUBMISSION_MODULE, SCRIPT_MODULE = "task", "submission", "script"
