import numpy
import pytest

from agent_env import InputError
from agent_env.formulas import FORMULAS, find_formula
from agent_env.runs.rewards import stored_episode_reward
from tests.runs.samples import attribution, episode, verdict


def earned(formula, *verdicts, **fields):
    return stored_episode_reward(episode("e", *verdicts, **fields), find_formula(formula))


def harsh(verdict):
    return verdict.speedup or -1


def test_the_named_formulas():
    assert earned("kevin", verdict(speedup=5)) == pytest.approx(5.3)
    assert earned("dr_kernel", verdict(speedup=5, library_share=0.2)) == pytest.approx(0.5 + 1.5 + 0.4)
    assert earned("dr_kernel", verdict(speedup=2)) == pytest.approx(1.5)
    assert [earned(name, verdict("incorrect")) for name in FORMULAS] == [0] * len(FORMULAS)


def test_log_speedup_ignores_whose_work_it_is_and_dr_kernel_believes_the_attribution_over_the_runner():
    part = verdict(speedup=1, attribution=attribution(left=0.6), library_share=0.0)
    assert earned("log_speedup", part) == pytest.approx(0.468, abs=1e-3)
    assert earned("dr_kernel", part) == pytest.approx(0.5 + 0.5 + 0.2)


@pytest.mark.parametrize("formula", [*FORMULAS, f"{__name__}:harsh"])
def test_no_formula_pays_for_what_was_not_measured(formula):
    assert earned(formula, verdict(), verdict("infra_error")) is None
    assert earned(formula, verdict(), outcome="unmeasured") is None


def test_best_last_and_none():
    both = verdict(speedup=4), verdict("timeout")
    assert [earned(harsh, *both), earned(harsh, *both, pay="last"), earned(harsh)] == [4, -1, 0]


@pytest.mark.parametrize("formula", ["kelvin", "nowhere:f", "math:pi", lambda _: float("nan")])
def test_a_wrong_formula_is_an_input_error(formula):
    with pytest.raises(InputError, match="reward"):
        earned(formula, verdict())


def test_a_module_that_fails_to_load_is_named(tmp_path, monkeypatch):
    (tmp_path / "half_written.py").write_text("def pay(:")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="half_written:pay: SyntaxError"):
        find_formula("half_written:pay")


def test_a_formula_may_give_one_of_numpys_numbers():
    assert earned(lambda _: numpy.float32(0.5), verdict()) == 0.5
