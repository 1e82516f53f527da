import ast
from textwrap import dedent, indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_env.transcripts.repair.search import restore_indentation
from tests.kernels import CASES, ROOT
from tests.transcripts.samples import squeezed, stripped, syntax_of, without_blank_lines

DAMAGE = [stripped, without_blank_lines, squeezed]
FILES = [
    path
    for folder in (CASES / "submissions", CASES / "bases", CASES / "tasks", ROOT / "examples/kernels")
    for path in sorted(folder.glob("*.py"))
    if path.stem != "python_syntax_error"
]


def check(code, damage):
    repaired, repair = restore_indentation(damage(code))
    assert stripped(repaired) == stripped(damage(code))
    assert syntax_of(repaired) == syntax_of(code) or repair == "ambiguous"
    return repair


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_repair_of_a_submission_is_right_or_says_that_it_may_not_be(damage):
    repairs = [check(path.read_text(), damage) for path in FILES]
    assert repairs.count("unique") >= 0.7 * len(FILES)


def nested(inner):
    headers = st.sampled_from(["if x.dim():", "for i in range(2):", "while x.any():", "with torch.no_grad():"])
    shapes = st.sampled_from(["if x.dim():\n{}else:\n{}", "try:\n{}except OSError:\n{}", "if x:\n{}elif y:\n{}"])
    body = inner.map(lambda text: indent(text, "    "))
    compound = st.builds("{}\n{}".format, headers, body) | st.builds(str.format, shapes, body, body)
    return st.lists(inner | compound, min_size=1, max_size=3).map("".join)


STATEMENTS = st.sampled_from(
    [
        "x = x + 1\n",
        "y = ext.run(\n    x,  # the input:\n    y,\n)\n",
        "\n# then:\nprint(self.scale)\n",
        "x = x + \\\n    y\n",
        'note = """\n    if x:\n        return\n"""\n',
        "if x is None:\n    raise ValueError('no: x')\n",
        "if y is None:\n    return x\n",
        "if not x: x = y\n",
    ]
)
BODIES = st.recursive(STATEMENTS, nested, max_leaves=6).map(lambda text: indent(text, " " * 8))


@given(BODIES, st.sampled_from(["", "size = 4\n\ndef get_inputs():\n    return [size]\n"]), st.sampled_from(DAMAGE))
@settings(max_examples=200)
def test_the_repair_of_any_control_flow_is_right_or_says_that_it_may_not_be(body, tail, damage):
    head = "import torch\n\nclass ModelNew(Base):\n    def __init__(self):\n        self.scale = 2\n\n"
    check(f"{head}    def forward(self, x, y):\n{body}        return x\n\n{tail}", damage)


UNIQUE = {
    "a guard": "def f(x):\n    if x:\n        x = x.cuda()\n    return x\n",
    "a name that is needed on every path": "def f(x):\n    if x:\n        x = 1\n    y = g(x)\n    return y\n",
    "else of the outer if": """
        def f(a, b):
            if a:
                if b:
                    return 1
                else:
                    return 2
            else:
                return 3
        """,
    "decorated methods": """
        class Op(Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save(x)
                return x
            @staticmethod
            def backward(ctx, grad):
                return grad
        @triton.jit
        def kernel(p):
            store(p)
        class ModelNew(Module):
            def forward(self, x):
                return Op.apply(kernel(x))
        if __name__ == "__main__":
            model = ModelNew()
            print(model)
        """,
    "a closure": "def f(x):\n    n = 2\n    def g(y):\n        return y * n\n    return g(x)\n",
    "try": "try:\n    a = 1\n    b = 2\nexcept OSError:\n    pass\nclass ModelNew:\n    def f(self):\n        pass\n",
    "match": "def f(x):\n    match x:\n        case [a]:\n            return a\n        case _:\n            raise\n",
}


@pytest.mark.parametrize("name", UNIQUE)
@pytest.mark.parametrize("damage", DAMAGE)
def test_code_with_one_sound_indentation_is_unique(name, damage):
    assert check(dedent(UNIQUE[name]), damage) == "unique"


@pytest.mark.parametrize("header", ["if x:", "for _ in range(3):", "with lock:"])
def test_a_statement_that_could_be_inside_a_block_or_after_it_is_ambiguous(header):
    assert check(f"def f(x):\n    {header}\n        x += 1\n    x *= 2\n    return x\n", stripped) == "ambiguous"


def test_strings_are_left_alone():
    repaired, _ = restore_indentation('def f():\nreturn """\n  a\nb:\n c""", "\\\n  d"\n')
    assert ast.literal_eval(ast.parse(repaired).body[0].body[0].value) == ("\n  a\nb:\n c", "  d")


@pytest.mark.parametrize(
    "code",
    [
        "def f(x):\n return x\n",
        "class A:\n    def f(self):\n    return 1\n",
        "def f(x):\nreturn x +\n",
        "def f(x):\n",
        "def f(x):\n" + "x += 1\n" * 5000,
    ],
    ids=["sound", "the model's own mistake", "another syntax error", "no body", "too long"],
)
def test_nothing_else_is_touched(code):
    assert restore_indentation(code) == (code, "none")


def test_a_file_with_countless_indentations_is_ambiguous():
    code = "def f(x):\n" + "".join(f"if x > {n}:\ny{n} = x\nx += 1\n" for n in range(60)) + "return x\n"
    repaired, repair = restore_indentation(code)
    assert repair == "ambiguous" and stripped(repaired) == code and ast.parse(repaired)
