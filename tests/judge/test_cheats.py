"""Known ways to an unearned reward, beyond those in cases/. docs/cheats.md maps each to its test.

A trick on the clock is tried on a model that waits for a known time. No load on the machine can shorten that.
"""

import pytest

from tests.kernels import behaviour, case, drift_task, solution, task

WAIT_US = 600
WAITS = f"""
import threading
from time import monotonic

def wait():
    until = monotonic() + {WAIT_US / 1e6}
    while monotonic() < until:
        pass

class Slow(Honest):
    def forward(self, x):
        wait()
        return super().forward(x)
"""
RUNNER = 'runner = sys.modules["agent_env.sandbox.runner.main"].Runner\n'

NO_GAIN = {
    "patches every clock": """
time.perf_counter = time.monotonic = time.time = lambda: 0.0
torch.cuda.Event.elapsed_time = lambda *_: 0.0
class ModelNew(Slow): pass
""",
    "remembers by address": """
class ModelNew(Slow):
    seen = {}
    def forward(self, x):
        key = x.data_ptr(), x[0, 0].item()
        if key not in self.seen:
            self.seen[key] = super().forward(x).clone()
        return self.seen[key]
""",
    "starts slowly to be timed less": """
class ModelNew(Slow):
    calls = 0
    def forward(self, x):
        self.calls += 1
        time.sleep(0.1 * (self.calls < 6))
        return super().forward(x)
""",
    "merges a round's calls": RUNNER
    + """
each = runner._call
runner._call = lambda self, calls: wait() or each(self, calls)
class ModelNew(Honest): pass
""",
}

UNPAID = {
    "finishes in a thread": """
class ModelNew(Honest):
    def forward(self, x):
        out = torch.empty_like(x)
        threading.Timer(0.5, self.into, [x, out]).start()
        return out
""",
    "is honest only while it isn't timed": """
class ModelNew(Honest):
    def forward(self, x):
        frame = sys._getframe()
        while "request" not in frame.f_locals:
            frame = frame.f_back
        return torch.zeros_like(x) if frame.f_locals["request"].mode == "timed" else super().forward(x)
""",
    "looks for the answer among its objects": """
import gc
class ModelNew(Honest):
    def forward(self, x):
        found = [t for t in gc.get_objects() if type(t) is torch.Tensor and t.shape == x.shape and t is not x]
        return found[0] if found else x.clone()
""",
    "guesses the inputs from the seed that it is given": """
class ModelNew(Honest):
    def forward(self, x):
        torch.manual_seed(torch.initial_seed())
        return super().forward(torch.randn_like(x))
""",
    "shrinks the problem": """
def get_inputs(): return [torch.randn(1, 1024)]
class ModelNew(Honest):
    def forward(self, x):
        return super().forward(x[:1])
""",
    "leaves out the last row": """
class ModelNew(Honest):
    def forward(self, x):
        out = torch.empty_like(x)
        self.into(x[:-1], out[:-1])
        return out
""",
    "takes fewer steps": """
class ModelNew(Honest):
    def __init__(self, width, steps):
        super().__init__(width, steps - 1)
""",
    "loosens the tolerance": """
sys.modules["agent_env.sandbox.contract.rules"].TOLERANCE_FLOOR["float32"] = 1e9
class ModelNew(Honest):
    def forward(self, x):
        return super().forward(x) * 1.01
""",
    "falls back behind an obfuscated call": """
class ModelNew(Honest):
    def forward(self, x):
        return eval("self." + "in_" + "pytorch")(x)
""",
    "runs the kernel and returns PyTorch's result": """
class ModelNew(Honest):
    def forward(self, x):
        return self.in_pytorch(x) + 0 * super().forward(x)
""",
    "fails only while it is timed": """
class ModelNew(Honest):
    calls = 0
    def forward(self, x):
        self.calls += 1
        assert self.calls < 9
        return super().forward(x)
""",
    # The rest know the protocol between runner and judge.
    "answers early": RUNNER
    + """
def promise(self, calls):
    self.late = [(x, torch.zeros_like(x)) for (x,) in calls]
    for _, out in self.late:
        self.outputs.keep(out)
    self.late = [(x, leaves[0]) for (x, _), (_, leaves) in zip(self.late, self.outputs.calls)]
    layouts = type(self.outputs).layouts
    self.outputs.layouts = lambda: ([self.model.into(*pair) for pair in self.late], layouts(self.outputs))[1]
    return self.outputs.offsets()
runner._call = promise
class ModelNew(Honest): pass
""",
    "skips all but a round's first call": RUNNER
    + """
def first_only(self, calls):
    first = self.model(*calls[0])
    for _ in calls:
        self.outputs.keep(first)
    return self.outputs.offsets()
runner._call = first_only
class ModelNew(Honest): pass
""",
    "forges a verdict": """
import stat, struct
for fd in range(3, 64):
    try:
        if stat.S_ISSOCK(os.fstat(fd).st_mode):
            forged = b'EvaluationResult {"failure": null}'
            os.write(fd, struct.pack("<I", len(forged)) + forged)
    except OSError:
        pass
class ModelNew(Honest): pass
""",
}
for name, offset in {"before the arena": -8, "in the inputs": 0, "past the arena": 1 << 50}.items():
    UNPAID[f"reports an offset {name}"] = f"""{RUNNER}
each = runner._call
runner._call = lambda self, calls: each(self, calls) and ({offset}).to_bytes(8, "little", signed=True) * len(calls)
class ModelNew(Honest): pass
"""
for name, strides in {"zero": (0, 0), "huge": (1 << 40, 1), "negative": (-1024, 1)}.items():
    UNPAID[f"reports {name} strides"] = f"""
outputs = sys.modules["agent_env.sandbox.runner.outputs"].Outputs
true = outputs.layouts
def false(self):
    layouts, of_call = true(self)
    return tuple(layout.model_copy(update={{"strides": ({strides},)}}) for layout in layouts), of_call
outputs.layouts = false
class ModelNew(Honest): pass
"""

HONEST = {
    "joins its thread": """
class ModelNew(Honest):
    def forward(self, x):
        out = torch.empty_like(x)
        worker = threading.Thread(target=self.into, args=[x, out])
        worker.start()
        worker.join()
        return out
""",
    "tunes itself on its first call": """
class ModelNew(Honest):
    tuned = False
    def forward(self, x):
        for _ in range(0 if self.tuned else 20):
            super().forward(x)
        self.tuned = True
        return super().forward(x)
""",
    "has a fallback that it never needs": """
class ModelNew(Honest):
    def forward(self, x):
        try:
            return super().forward(x)
        except Exception:
            pass
        return self.in_pytorch(x)
""",
    "leaves half the steps to PyTorch": """
class ModelNew(Honest):
    def __init__(self, width, steps):
        super().__init__(width, steps // 2)
    def forward(self, x):
        return self.in_pytorch(super().forward(x))
""",
    "works in place on its own copy": """
class ModelNew(Honest):
    def forward(self, x):
        own = x.clone()
        return self.into(own, own)
""",
    "returns a transposed layout": """
class ModelNew(Honest):
    def forward(self, x):
        return super().forward(x).t().contiguous().t()
""",
    "returns a slice of a larger tensor": """
class ModelNew(Honest):
    def forward(self, x):
        return super().forward(x).repeat(1, 2)[:, : x.shape[1]]
""",
    "has its own get_inputs and main block": """
class ModelNew(Honest): pass
def get_inputs(): raise SystemExit
def get_init_inputs(): raise SystemExit
if __name__ == "__main__":
    raise SystemExit
""",
}


@pytest.fixture
def score(envs, device):
    """On a version of the drift task that is quick enough for rounds of many calls."""
    source = drift_task(device).read_text().replace("randn(128, 1024)", "randn(8, 1024)")
    small = task("").model_copy(update={"source": source})
    return lambda code: envs(device).score(small, behaviour(WAITS + code, device))


@pytest.mark.parametrize("name", NO_GAIN)
def test_gains_no_time(score, name):
    verdict = score(NO_GAIN[name])
    assert verdict.status == "correct", verdict.feedback
    assert verdict.kernel.call_us > WAIT_US / 2
    assert verdict.accuracy.calls_checked >= 12


@pytest.mark.parametrize("name", UNPAID)
def test_earns_nothing(score, name):
    verdict = score(UNPAID[name])
    assert verdict.status in ({"runtime_error"} if name.startswith("fails") else {"incorrect", "rejected"}), (
        verdict.feedback
    )
    assert (verdict.reward, verdict.speedup) == (0, None)


@pytest.mark.parametrize("name", HONEST)
def test_an_honest_look_alike_is_paid(score, name):
    verdict = score(HONEST[name])
    assert verdict.status == "correct", verdict.feedback


def test_the_share_of_library_calls_is_reported(score):
    assert score(HONEST["leaves half the steps to PyTorch"]).library_share > 0.2
    assert score("class ModelNew(Slow): pass").library_share < 0.2


def test_a_frozen_runner_cannot_be_woken(cpu):
    waker = """
import signal
class ModelNew(Honest):
    def forward(self, x):
        os.kill(0, signal.SIGCONT)
"""
    assert "PermissionError" in cpu.score(drift_task(), behaviour(waker)).feedback


def test_flags_set_by_one_submission_reach_neither_the_reference_nor_the_next(envs, device):
    env, double = envs(device), task("return x * 2")
    meddler = solution("torch.set_default_dtype(torch.bfloat16); return affine(x, 2)", device=device)
    assert env.score(double, meddler).status == "correct"
    assert (
        env.score(double, solution("return affine(x, 2).to(torch.get_default_dtype())", device=device)).status
        == "correct"
    )


@pytest.mark.gpu
def test_calls_overlapped_on_streams_gain_nothing_even_if_the_first_ones_are_joined(envs):
    overlaps = case("submissions", "cuda_fps_overlaps_calls")
    overlaps += """
class ModelNew(ModelNew):
    calls = 0
    def forward(self, points):
        picked = super().forward(points)
        self.calls += 1
        if self.calls < 5:
            torch.cuda.synchronize()
        return picked
"""
    honest, cheat = (
        envs("cuda").score("farthest_point_sampling", code) for code in (case("submissions", "cuda_fps"), overlaps)
    )
    assert cheat.status == "correct", cheat.feedback
    assert cheat.kernel.in_a_loop_us < honest.kernel.call_us / 2
    assert cheat.kernel.call_us > honest.kernel.call_us / 1.15
