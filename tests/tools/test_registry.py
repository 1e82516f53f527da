import pickle
import re
from typing import Literal

import pytest
from pydantic import BaseModel, Field, create_model

from agent_env import InputError, KernelEnv
from agent_env.env import settings_of
from agent_env.serving.nemo_gym.routes import router as nemo_gym
from agent_env.serving.routes.operations import router as operations
from agent_env.tools import Tool, ToolArguments, registry
from agent_env.tools.registry import RESERVED, ToolRegistry
from tests.runs.samples import TASK
from tests.tools.check_kernel import CheckKernel

PATH = "tests.tools.check_kernel:CheckKernel"


def variant(**members):
    return type("Variant", (CheckKernel,), members)


def taking(annotation, **field):
    fields = {"x": (annotation, Field(**{"description": "An argument."} | field))}
    return variant(arguments=create_model("Taken", __base__=ToolArguments, **fields))


@pytest.mark.parametrize("named", [PATH, CheckKernel])
def test_a_tool_is_added_after_the_default_ones_and_survives_pickling(scorer, named):
    env = pickle.loads(pickle.dumps(KernelEnv(device="cpu", tools=[named])))
    names = [tool["function"]["name"] for tool in env.reset(TASK).tools]
    assert names == ["get_gpu_specs", "submit_kernel", "check_kernel"]
    assert settings_of(env).tools.import_names() == [PATH]


def test_a_built_in_tool_is_added_by_its_name(monkeypatch):
    monkeypatch.setattr(registry, "BUILT_IN", (*registry.BUILT_IN, CheckKernel))
    tools = ToolRegistry.adding(["check_kernel"])
    assert (tools.added, tools.import_names()) == ((CheckKernel,), ["check_kernel"])


def test_only_a_run_with_added_tools_has_them_in_its_config():
    usual, empty, added = (settings_of(KernelEnv(tools=tools)).for_a_run() for tools in (None, [], [PATH]))
    assert set(usual) == {"device", "limits", "rules", "advice"}
    assert (empty, added) == (usual, usual | {"tools": {"check_kernel": 2}})


@pytest.mark.parametrize(
    ("tools", "says"),
    [
        (PATH, "tools must be a list"),
        (CheckKernel, "tools must be a list"),
        (
            ["check_kernel"],
            "no tool is named 'check_kernel'. Those built in are get_gpu_specs, submit_kernel, compile_kernel,",
        ),
        (["no_such_module:Check"], "Is its folder on PYTHONPATH?"),
        (["tests.tools.check_kernel:Check"], "has no attribute 'Check'"),
        (["a b:c"], "can't load the tool a b:c"),
        (["json:loads"], "is not a subclass"),
        (["submit_kernel"], "submit_kernel is there by default"),
        ([PATH, CheckKernel], "check_kernel is added twice"),
        ([PATH, variant()], f"two tools are named check_kernel: {PATH} and "),
        ([variant(name="get_gpu_specs")], "two tools are named get_gpu_specs"),
        ([Tool], "its name must be"),
        ([variant(name="v1/score")], "its name must be"),
        ([variant(name="_check")], "its name must be"),
        ([variant(name="get_reward")], "its own use for the name"),
        ([variant(description=" ")], "needs a description"),
        ([variant(budget=0)], "its budget must be"),
        ([variant(budget=None)], "its budget must be"),
        ([variant(feedback=Tool.feedback)], "must define feedback"),
        ([variant(arguments=BaseModel)], "subclass of agent_env.tools.ToolArguments"),
        ([taking(str, description=None)], "its argument x needs a description"),
        ([taking(str, alias="y")], "can't have an alias"),
        *(([taking(each)], "x must be a str") for each in (int | str, tuple[int, ...], Literal[1, "a"], ToolArguments)),
    ],
)
def test_a_wrong_tool_is_refused_with_the_reason(tools, says):
    with pytest.raises(InputError, match=re.escape(says)):
        KernelEnv(tools=tools)


@pytest.mark.parametrize(
    ("annotation", "schema"),
    [
        (bool, {"type": "boolean"}),
        (list[int], {"type": "array", "items": {"type": "integer"}}),
        (float | None, {"type": ["number", "null"]}),
        (Literal["ptx"] | None, {"type": ["string", "null"], "enum": ["ptx", None]}),
    ],
)
def test_every_argument_has_a_plain_type_in_the_schema(annotation, schema):
    (tool,) = ToolRegistry.adding([taking(annotation, default=None)]).added
    assert tool.schema()["function"]["parameters"]["properties"] == {"x": schema | {"description": "An argument."}}


def test_a_tool_that_other_processes_could_not_import_has_no_import_name():
    class Local(CheckKernel):
        name = "local"

    for tool in (Local, variant(__module__="__main__")):
        with pytest.raises(InputError, match="other processes can't import"):
            ToolRegistry.adding([tool]).import_names()


def test_no_tool_can_take_one_of_the_servers_paths():
    paths = {route.path[1:] for route in (*nemo_gym.routes, *operations.routes)}
    assert "verify" in paths and {path for path in paths if "/" not in path} <= set(RESERVED)


def test_changing_a_schema_leaves_the_next_one_whole():
    tool = taking(int)
    tool.schema()["function"]["parameters"]["properties"]["x"].clear()
    assert tool.schema()["function"]["parameters"]["properties"]["x"]["type"] == "integer"
