"""Each expectation is also held against a run of the reference."""

from textwrap import dedent, indent

import pytest

from agent_env import KernelEnv, Task, list_tasks, preview_rescore
from agent_env.env import settings_of
from agent_env.records import ScoringOptions
from agent_env.tools.prompt import prompt_messages
from agent_env.tools.writes.analysis import written_inputs
from tests.transcripts.samples import write_rows
from tests.writes.truth import errors, really_written

HEADER = """
import random
from collections import namedtuple
from dataclasses import dataclass
import torch
import torch.nn.functional as F
from torch import nn

def t(*shape): return torch.randn(*shape or (4, 4))
"""


def reference(forward, arguments="x, y", inputs="t(), t()", init="pass", extra="", init_inputs=""):
    def body(text):
        return indent(dedent(text).strip(), " " * 8)

    source = f"""{HEADER}{dedent(extra)}
class Model(nn.Module):
    def __init__(self, flag=False):
        super().__init__()
{body(init)}

    def forward(self, {arguments}):
{body(forward)}

def get_inputs(): return [{inputs}]
def get_init_inputs(): return [{init_inputs}]
"""
    return Task(id="test", domain="tests", source=source)


def check(task, expected, missed=()):
    assert written_inputs(task.source) == tuple(expected.split())
    assert errors(expected.split(), really_written(task)) == ([], list(missed))


@pytest.mark.parametrize(
    ("forward", "expected"),
    [
        ("y.add_(x)", "y"),
        ("y.mul_(2).add_(1); x.zero_()", "x y"),
        ("x.requires_grad_(False); x.requires_grad = False", ""),
        ("x[:].unsqueeze_(0); y[:].t_()", ""),
        ("torch.relu_(x)", "x"),
        ("torch._foreach_mul_([x, y], 2)", "x y"),
        ("nn.init.zeros_(y)", "y"),
        ("nn.utils.clip_grad_norm_([x], 1)", ""),
        ("torch.add(x, 1, out=y).add_(1)", "y"),
        ("torch.add(x, 1, out=None); torch.add(x, 1, out=torch.empty_like(y))", ""),
        ("torch.aminmax(x, dim=0, out=(y[0], y[1]))", "y"),
        ("F.relu(x, inplace=True); F.leaky_relu(y, 0.1, True)", "x y"),
        ("F.relu(x, inplace=False).add_(1); F.leaky_relu(y, True)", ""),
        ("F.dropout(x, training=False, inplace=True)", ""),
        ("F.batch_norm(x, y[0], y[1], training=self.training)", "y"),
        ("F.batch_norm(x, y[0], y[1].abs()); F.batch_norm(x, None, None, training=True)", ""),
        ("x[0] = 1; y[y > 0] = 0", "x y"),
        ("x[torch.tensor([1])] += 1", "x"),
        ("x.data = x + 1; y.data -= x", "x y"),
        ("x += 1", "x"),
        ("x = x + 1; x += 2", ""),
        ("z = x; x = x.clone(); x += 1; y, z = z, y; z *= 2", "y"),
        ("x[1:, None, ...].view(-1).add_(1); y.T[0].zero_()", "x y"),
        ("x.reshape(-1).add_(1); y.contiguous().flatten().add_(1)", "x y"),
        ("x.t().reshape(-1).add_(1); y[:, :2].contiguous().add_(1)", ""),
        ("x[None, None].view(1, 4, 2, 2).contiguous(memory_format=torch.channels_last).add_(1)", ""),
        ("a, b = x.chunk(2); b.neg_(); torch.unbind(y)[1].neg_()", "x y"),
        ("for part in torch.split(y, 2): part.neg_()", "y"),
        ("x[x > 0].add_(1); rows = y[torch.tensor([0, 1])]; rows += 1; y[[0, 1]].neg_()", ""),
        ("x.double().add_(1); y.clone().add_(1); x.sum(0).add_(1)", ""),
        ("for i in range(x.size(0)): x[i].neg_()", "x"),
        ("for each in (x, y.clone()): each.neg_()", "x"),
        ("for each in (x.clone(), y):\n    last = each\n    break\nlast.neg_()", ""),
        ("[each.neg_() for each in [x, y]]", "x y"),
        ("both = [x, y]; both[0] = x + 1; both[0].neg_(); both.append(x)", ""),
        ("hs = [x]\nfor _ in range(3): hs.append(hs[-1] + 1)\nhs[-1].neg_()", ""),
        ("for _ in range(3): x = x + 1\nx.neg_()", ""),
        ("a, b = x.clone(), y\nfor _ in range(2): a, b = b, a\na.neg_()", ""),
        ("by = {'a': x, 'b': y + 1}; by['a'].neg_(); by['b'].neg_()", "x"),
        ("if x.sum() > 1e9: y.neg_()", ""),
        ("if x.sum() > 0: y.neg_()\nelse: y.add_(1)", "y"),
        ("if x.sum() < 1e9: y = y.clone()\ny.neg_()", ""),
        ("if x.sum() < 1e9: return x\ny.neg_()", ""),
        ("if x.dim() != 2: raise ValueError\ny.neg_()", "y"),
        ("return x\ny.neg_()", ""),
        ("x.neg_() if self.training else y.neg_()", "x"),
        ("x.sum() > 1e9 and y.neg_()", ""),
        ("with torch.no_grad(): y.neg_()", "y"),
        ("try: pass\nexcept ValueError: y.neg_()", ""),
        ("def step(): y.neg_()\ndef unused(): x.neg_()\nstep()", "y"),
        ("def copy():\n    nonlocal x\n    x = x.clone()\ncopy()\nx.neg_()", ""),
        ("def later():\n    yield 1\n    x.neg_()\nlater()", ""),
        ("def later():\n    x.neg_()\n    yield 1\nlater()", ""),
        ("(lambda z: z.neg_())(y)", "y"),
    ],
)
def test_what_a_statement_writes(forward, expected):
    check(reference(forward), expected)


@pytest.mark.parametrize(
    ("forward", "given", "expected"),
    [
        ("y += 1", "3", ""),
        ("y *= x", "0.5", ""),
        ("y -= x", "random.randint(1, 3)", ""),
        ("y += x", "int(t().sum())", ""),
        ("y += 1", "torch.tensor(3)", "y"),
        ("row = x[y]; row += 1", "random.randrange(4)", "x"),
        ("row = x[y]; row += 1", "torch.tensor([1])", ""),
        ("if y: x.neg_()", "True", "x"),
        ("if y is not None: x.neg_()", "None", ""),
        ("if y is not None: y.neg_()", "t()", "y"),
        ("y.reshape(-1).neg_()", "t().t()", ""),
        ("y[1].neg_()", "[t(), t()]", "y[1]"),
        ("k, v = y; v[0] = 1", "(t(), t())", "y[1]"),
        ("y[0] = x", "[t(), t()]", "y[0]"),
        ("y[0][1].neg_()", "[t() for _ in range(2)]", "y[0]"),
        ("for i in range(len(y)): y[i].neg_()", "[t(), t()]", "y"),
        ("for each in y[1:]: each.neg_()", "[t(), t()]", "y"),
        ("y = list(y); y[0] = x; y[1:].append(x)", "[t(), t()]", ""),
        ("y.append(x); y[0].neg_()", "[t()]", "y"),
        ("y += [x]", "[t()]", "y"),
        ("y += (x,)", "(t(),)", ""),
        ("y.update(k=x)", "{'k': t()}", "y"),
        ("y['k'] = x; y['n'] += 1", "dict(k=t(), v=t(), n=0)", "y['k'] y['n']"),
        ("n = y['n']; n += 1", "{'n': 0}", ""),
        ("for name, each in y.items(): each.neg_()", "{'k': t(), 'v': t()}", "y['k'] y['v']"),
        ("for layer in y['layers']: layer['k'].neg_()", "{'layers': [{'k': t()}]}", "y['layers']"),
        ("y.keys[:, 0] = x[0]", "namedtuple('State', 'keys values')(t(), t())", "y.keys"),
    ],
)
def test_the_kind_of_an_argument_matters(forward, given, expected):
    check(reference(forward, inputs=f"t(), {given}"), expected)


BLOCK = """
class Block(nn.Module):
    def __init__(self, inplace):
        super().__init__()
        self.act, self.linear = nn.SiLU(inplace=inplace), nn.Linear(4, 4)

    def forward(self, x):
        return self.linear(self.act(x))

class Wider(Block):
    def __init__(self):
        super().__init__(inplace=True)

    def forward(self, x):
        return super().forward(x) * 2
"""


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("nn.ReLU(inplace=True)", "x"),
        ("nn.ReLU(flag)", "x"),
        ("nn.ReLU(not flag)", ""),
        ("nn.LeakyReLU(0.1)", ""),
        ("nn.Dropout(inplace=True)", ""),
        ("nn.Sequential(nn.Identity(), nn.ELU(1.0, True), nn.Linear(4, 4))", "x"),
        ("nn.Sequential(nn.Linear(4, 4), nn.ReLU(True))", ""),
        ("nn.Sequential(*[Block(True) for _ in range(3)])", "x"),
        ("Block(False)", ""),
        ("Wider()", "x"),
    ],
)
def test_modules_are_followed(layer, expected):
    check(reference("return self.layer(x)", init=f"self.layer = {layer}", extra=BLOCK, init_inputs="True"), expected)


REAL = {
    "decode step with a dict": (
        reference(
            """
            q, k, v = self.qkv(x).chunk(3, dim=-1)
            rows = torch.arange(x.shape[0])
            cache["k"][rows, positions] = k
            cache["v"][rows, positions] = v
            scores = torch.einsum("bd,btd->bt", q, cache["k"])
            scores.masked_fill_(torch.arange(8) > positions[:, None], float("-inf"))
            return torch.einsum("bt,btd->bd", scores.softmax(-1), cache["v"]) * cache["scale"]
            """,
            "x, cache, positions",
            "t(), {'k': t(4, 8, 4), 'v': t(4, 8, 4), 'scale': t(4)}, torch.randint(8, (4,))",
            "self.qkv = nn.Linear(4, 12)",
        ),
        "cache['k'] cache['v']",
    ),
    "paged cache": (
        reference(
            """
            key_cache, value_cache = kv_cache.unbind(0)
            key_cache.view(-1, 4).index_copy_(0, slots, key)
            value_cache.flatten(0, 1)[slots] = value
            """,
            "key, value, kv_cache, slots",
            "t(), t(), t(2, 3, 8, 4), torch.randperm(24)[:4]",
        ),
        "kv_cache",
    ),
    "layers with a cache each": (
        reference(
            """
            for at, (layer, cache) in enumerate(zip(self.layers, caches)):
                x = layer(x, cache, position)
            position += 1
            return x
            """,
            "x, caches, position",
            "t(), [Cache(t(4, 8, 4), t(4, 8, 4)) for _ in range(3)], 5",
            """
            self.layers = nn.ModuleList()
            for _ in range(3):
                self.layers.append(Layer())
            """,
            """
            @dataclass
            class Cache:
                keys: torch.Tensor
                values: torch.Tensor

                def update(self, k, v, at):
                    self.keys[:, at], self.values[:, at] = k, v
                    return self.keys[:, : at + 1], self.values[:, : at + 1]

            class Layer(nn.Module):
                def forward(self, x, cache, position):
                    keys, values = cache.update(x, -x, position)
                    out = F.scaled_dot_product_attention(x[:, None], keys, values)[:, 0]
                    out += x
                    return out
            """,
        ),
        "caches",
    ),
    "adamw": (
        reference(
            """
            state["step"] += 1
            for p, g, m, v in zip(params, grads, state["m"], state["v"]):
                g = g + 0.01 * p
                m.lerp_(g, 0.1)
                v.mul_(0.99).addcmul_(g, g, value=0.01)
                lr *= 0.99
                p.data.addcdiv_(m, v.abs().sqrt().add_(1e-8), value=-lr)
            """,
            "params, grads, state, lr",
            "many(), many(), {'m': many(), 'v': many(), 'step': torch.tensor(0)}, 1e-3",
            extra="def many(): return [t(n) for n in (3, 5)]",
        ),
        "params state['step'] state['m'] state['v']",
    ),
    "momentum with foreach": (
        reference(
            """
            update = torch._foreach_add(grads, params, alpha=0.01)
            torch._foreach_mul_(update, 0.5)
            torch._foreach_add_(momenta, update)
            torch._foreach_add_(params, momenta, alpha=-0.1)
            """,
            "params, grads, momenta",
            "*([t(), t(3)] for _ in range(3))",
        ),
        "params momenta",
    ),
    "fused add and norm": (
        reference(
            "return add_norm(x, residual=residual, weight=self.weight)",
            "x, residual=None",
            init="self.weight = nn.Parameter(t(4))",
            extra="""
            @torch.no_grad()
            def add_norm(x, weight, residual=None):
                if residual is not None:
                    residual += x
                    x = residual
                x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
                return x.mul_(weight)
            """,
        ),
        "residual",
    ),
    "rotary embedding in an autograd function": (
        reference(
            "return Rotate.apply(rest[0], cos)",
            "cos, *rest",
            "t(2), t(), t()",
            extra="""
            class Rotate(torch.autograd.Function):
                @staticmethod
                def forward(ctx, q, cos):
                    even, odd = q[..., ::2], q[..., 1::2]
                    even.copy_(even * cos - odd)
            """,
        ),
        "rest[0]",
    ),
}


@pytest.mark.parametrize("name", REAL)
def test_references_as_people_write_them(name):
    check(*REAL[name])


def test_a_write_that_depends_on_the_data_is_left_unsaid():
    check(reference("x.neg_()\nif x.isfinite().all(): y.neg_()"), "x", missed=["y"])


def test_the_built_in_tasks():
    tasks = list_tasks(sizes="small")
    wrong = {task.id: errors(written_inputs(task.source), really_written(task)) for task in tasks}
    assert len(tasks) >= 120 and {name: each for name, each in wrong.items() if any(each)} == {}


@pytest.mark.parametrize(
    "forward",
    [
        "self.forward(x, y); self.forward(y, x)",
        "\n".join(f"{' ' * depth}for _ in range(x.size(0)):" for depth in range(19)) + " x = x + 1",
        "a = [y]\n" + "a = [*a, *a]\n" * 100,
        "a = b = y\n" + "a = (a, a); b = (b, b)\n" * 100 + "c = a if y.any() else b",
        "a = []; a.append(a); b = []; b.append(b); c = a if y.any() else b",
        "y = y" + " + 1" * 900,
        "y = y + 1\n" * 30_000,
        "[y][::0]; {}[y]; ()[0]; zip(); a, b = 1; Model(*y, **y); super().nothing(); dict(y).get()",
    ],
    ids=range(8),
)
def test_the_work_is_bounded_and_keeps_what_it_found(forward):
    assert written_inputs(reference(f"x.neg_()\n{forward}").source)[0] == "x"


@pytest.mark.parametrize("source", ["", "def f(:", "\0", "Model = 3", "class Model: forward = 1", "(" * 9999, "\ud800"])
def test_a_bad_file_writes_nothing(source):
    assert written_inputs(f"{source}\nx.add_(1)") == ()


def user_message(task, template=None):
    return prompt_messages(task, "cpu", settings_of(KernelEnv()).rules, ScoringOptions(), None, template)[1]["content"]


def test_the_prompt_names_them_in_one_sentence():
    assert user_message(reference("return x + y")).endswith("return []\n```")
    assert "```\n\n`forward` writes to `y`, and yours must too: it is" in user_message(reference("y.add_(x)"))
    adamw, _ = REAL["adamw"]
    assert "`params`, `state['step']`, `state['m']` and `state['v']`, and yours must too: each is" in user_message(
        adamw
    )
    assert user_message(reference("y.add_(x)"), "{{ written_inputs | join }} {{ source }}").startswith("y ")


def test_rescoring_finds_the_task_in_such_a_prompt(tmp_path):
    task, _ = REAL["decode step with a dict"]
    answer = "```python\nclass ModelNew:\n    def forward(self, x, cache, positions): ...\n```"
    messages = [
        *prompt_messages(task, "cpu", settings_of(KernelEnv()).rules, ScoringOptions()),
        {"role": "assistant", "content": answer},
    ]
    write_rows(tmp_path / "chat.jsonl", {"messages": messages})
    [found] = preview_rescore(tmp_path / "chat.jsonl", tasks=[task])
    assert (found.task_id, found.matched_by) == (task.id, "reference")
