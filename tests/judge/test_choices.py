"""Tasks with several right answers are refused, until they say what those have in common."""

import pytest

from tests.kernels import check_kind, task

COARSE = "torch.randn(32, 1024).bfloat16()"
OPEN = {
    "ties in topk": (task("return x.topk(32).indices", COARSE), "topk may choose any of equal values"),
    "ties in a sort": (task("return x.argsort()", "torch.randint(99, (8, 64))"), "sort may choose"),
    "ties in a median": (task("return x.median(1)", "torch.randint(9, (64, 65))"), "`output[1]` has several"),
    "an unsorted topk": (task("return x.topk(8, sorted=False).values"), "in any order"),
    "singular vectors": (task("return torch.linalg.svd(x)", "torch.randn(9, 5, 3)"), "either sign"),
    "a QR factor": (task("return torch.linalg.qr(x).R", "torch.randn(9, 5, 3)"), "either sign"),
    "a slot that is written twice": (
        task("cache[slots] = x", "torch.randn(32, 8), torch.randint(40, (32,)), torch.zeros(40, 8)", "x, slots, cache"),
        "either value may stay",
    ),
    "a slot that is written twice, in each head": (
        task(
            "cache[at // 8, :, at % 8] = x",
            "torch.randn(32, 2, 8), torch.randint(40, (32,)), torch.zeros(5, 2, 8, 8)",
            "x, at, cache",
        ),
        "either value may stay",
    ),
    "a scatter to one place twice": (
        task("return torch.zeros_like(x).scatter(1, at, x)", "torch.randn(8, 64), torch.randint(64, (8, 60))", "x, at"),
        "either value may stay",
    ),
}


@pytest.mark.parametrize("name", OPEN)
def test_an_open_choice_refuses_the_task_and_names_the_way_out(envs, device, name):
    reference, says = OPEN[name]
    verdict = envs(device).validate(reference)
    assert (verdict.status, says in verdict.feedback) == ("task_error", True), verdict.feedback
    assert "normal_form" in verdict.feedback


STABLE = "x.argsort(dim=1, descending=True, stable=True)[:, :32]"
LAST_WINS = "1023 - x.flip(1).argsort(dim=1, descending=True, stable=True)[:, :32]"
CLOSED = {
    "a stable sort": (task(f"return {STABLE}", COARSE), {}, [f"return own({STABLE})"], {}),
    "only the values": (task("return x.topk(32).values", COARSE), {}, [f"return own(x.gather(1, {LAST_WINS}))"], {}),
    "an order that is summed away": (
        task("return x.topk(8, sorted=False).values.sum(1)"),
        {},
        ["return own(x.sort().values[:, -8:].sum(1))"],
        {},
    ),
    "rare ties": (
        task("return x.argsort()", "torch.randint(40000, (64, 64))"),
        {},
        ["return own(63 - x.flip(1).argsort(dim=1, stable=True))"],
        {"return own((x // 100).argsort())": "differ"},
    ),
    "ties, in a normal form": (
        task(
            "return x.topk(32, sorted=False).indices",
            COARSE,
            methods="def normal_form(self, at, x): return x.gather(1, at).sort().values, at.sort().values.diff() > 0",
        ),
        {},
        [f"return own({STABLE})", f"return own({LAST_WINS}).flip(1)"],
        {
            "return own(x.topk(32, largest=False).indices)": "`normal_form(output)[0]`",
            f"return own({STABLE}[:, :1].repeat(1, 32))": "`normal_form(output)[1]`",
            f"return own({STABLE} + 100000)": "normal_form fails on this output: ",
        },
    ),
    "distinct slots after a slice": (
        task(
            "cache[:, at] = x.tanh()",
            "torch.randn(2, 32, 8), torch.randperm(40)[:32], torch.zeros(2, 40, 8)",
            "x, at, cache",
        ),
        {"arguments": "x, at, cache"},
        ["cache[:, at] = own(x.tanh())"],
        {},
    ),
    "a slot for padding, which a normal form blanks": (
        task(
            "cache[at.clamp(min=0)] = x.tanh()",
            "torch.randn(32, 8), torch.randperm(40)[:32] - 9, torch.zeros(40, 8)",
            "x, at, cache",
            methods="def normal_form(self, nothing, x, at, cache): cache[0] = 0",
        ),
        {"arguments": "x, at, cache"},
        ["cache[at[at > 0]] = own(x.tanh())[at > 0]"],
        {"cache[at[at > 9]] = own(x.tanh())[at > 9]": "`cache`"},
    ),
    "free signs, in a normal form": (
        task(
            "return torch.linalg.eigh(x + x.mT)",
            "torch.randn(64, 4, 4)",
            methods="def normal_form(self, out, x): return out[0], out[1].unsqueeze(1) * out[1].unsqueeze(2)",
        ),
        {},
        ["w, v = torch.linalg.eigh((x + x.mT).double()); return own(w.float()), -v.float()"],
        {"w, v = torch.linalg.eigh(x + x.mT); return own(w), v * 0": "`normal_form(output)[1]`"},
    ),
}


@pytest.mark.parametrize("name", CLOSED)
def test_every_right_answer_passes(envs, device, name):
    check_kind(envs(device), device, *CLOSED[name])
