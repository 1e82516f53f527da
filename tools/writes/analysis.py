"""The inputs that a task's `forward` writes to, for its prompt. Pure, and no verdict rests on it.

The judge finds them by running the reference, and the system prompt states the rule. So where this is unsure, it says
nothing.
"""

import ast
import re
from contextlib import suppress
from functools import lru_cache

from agent_env.syntax import tree_of
from agent_env.tools.writes.interpreter import Interpreter, IsGenerator, TooLong
from agent_env.tools.writes.values import UNKNOWN, Arguments, Function, Input, Items, Value, indexed, iterated, within

# Most tasks have no write of any kind, and a search is much quicker than a parse.
MAY_WRITE = re.compile(
    r"[a-z0-9]_\s*\(|[-+*/%&|^@]=|<<=|>>=|\](?:\s*=[^=]|,.{0,200} = )|[(,]\s*out\s*=|(?<!=)True|inplace|_norm\("
    r"|\.(?:append|clear|extend|insert|pop|popitem|remove|reverse|update)\(|(?<!self)\.\w+\s*=[^=]|^class (?!Model\b)",
    re.MULTILINE,
)
LEAVES_TRAINING = re.compile(r"\.(eval|train)\(")


@lru_cache(maxsize=4096)
def written_inputs(source: str) -> tuple[str, ...]:
    """As the model would spell them, such as `stream`, `cache['k']` or `state.keys`, in the order of the arguments."""
    if not MAY_WRITE.search(source) or not (tree := tree_of(source.removeprefix("\N{BYTE ORDER MARK}"))):
        return ()
    interpreter = Interpreter(training=UNKNOWN if LEAVES_TRAINING.search(source) else True)
    names: list[str] = []
    # What was found before the analysis gave up is still true.
    with suppress(TooLong, IsGenerator, RecursionError):
        interpreter.run(tree.body)
        scope = interpreter.scope
        init_args, inputs = (
            iterated(interpreter.call(scope.get(each), Arguments([]))) for each in ("get_init_inputs", "get_inputs")
        )
        model = interpreter.call(
            scope.get("Model"), Arguments(init_args.items) if init_args.exact else Arguments([], complete=False)
        )
        if isinstance(forward := interpreter.attribute(model, "forward"), Function):
            names, arguments = _named(forward.node.args, inputs)
            interpreter.call(forward, Arguments(arguments))
    paths = dict.fromkeys(interpreter.written)
    outermost = [path for path in paths if not any(path[:end] in paths for end in range(1, len(path)))]
    return tuple("".join(path) for path in sorted(outermost, key=lambda path: names.index(path[0])))


def _named(signature: ast.arguments, inputs: Items) -> tuple[list[str], list[Value]]:
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)][1:]
    contents = inputs.items if inputs.exact else inputs.items * len(names)
    arguments = [within(Input((), UNKNOWN), content, name) for name, content in zip(names, contents, strict=False)]
    if signature.vararg and inputs.exact:
        rest = Input((signature.vararg.arg,), Items(contents[len(names) :]))
        arguments += [indexed(rest, at) for at in range(len(contents) - len(names))]
        names.append(signature.vararg.arg)
    return names, arguments
