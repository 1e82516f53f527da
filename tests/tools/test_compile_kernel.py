import pytest

from agent_env.env import run_job
from agent_env.jobs import CompileJob
from agent_env.records import CompileResult
from agent_env.sandbox.builder.assembly import find_disassembler
from agent_env.sandbox.builder.toolchain import find_cuda_home
from agent_env.sandbox.contract.control import control_code, control_task
from agent_env.tools.compile_kernel import CompileArguments, CompileKernel
from tests.kernels import new_canary
from tests.tools.playing import answer

CUDA = control_code("cuda")
CARELESS = CUDA.replace("    if (i < n)", "    int unused;\n    if (i < n)")


def test_it_gives_warnings_resources_and_ptx(compile_only):
    text, cost = answer(compile_only, "compile_kernel", kernel_code=CARELESS, assembly="ptx")
    assert text.startswith("Compiled without errors.") and (cost.status, cost.device_s) == ("correct", 0)
    assert 'Warning, line 7: variable "unused" was declared but never referenced\n    int unused;' in text
    assert " registers, 0 bytes of shared memory as compiled, no spills\nPTX of square_plus_one, lines 1 to " in text
    assert "fma.rn.f32" in text


def test_it_gives_sass_or_says_why_not(compile_only):
    text, _ = answer(compile_only, "compile_kernel", kernel_code=CUDA, assembly="sass")
    assert ("\nFFMA R" if find_disassembler(find_cuda_home()) else "no nvdisasm. Ask for PTX.") in text


def test_an_error_is_at_the_models_own_line(compile_only):
    text, cost = answer(compile_only, "compile_kernel", kernel_code=CUDA.replace("x[i] * x[i]", "x[j]"))
    assert (cost.status, text.startswith('Compile error.\nline 7: identifier "j" is undefined')) == (
        "compile_error",
        True,
    )


def test_a_submission_then_finds_its_build_in_the_cache(cpu):
    code = control_code("cpu").replace("+ 1;", f"+ 1; // {new_canary()}")
    assert run_job(cpu, CompileJob(task=control_task(), kernel_code=code)).compiled == 1
    assert [build.cached for build in cpu.score(control_task(), code).builds] == [True]


@pytest.mark.parametrize(
    ("code", "says"),
    [
        ("x = 1", "Nothing was compiled"),
        ("x = (", "Compile error.\nSyntaxError"),
        ("import no_such_module", "got only as far as this:\nModuleNotFoundError"),
    ],
)
def test_a_file_with_nothing_to_build_is_told_so(cpu, code, says):
    assert says in answer(cpu, "compile_kernel", kernel_code=code)[0]


def test_the_cpu_has_no_ptx(cpu):
    text, cost = answer(cpu, "compile_kernel", kernel_code="", assembly="ptx")
    assert ("Leave out assembly" in text, cost) == (True, None)


def test_long_assembly_is_paged_and_a_kernel_is_chosen_by_name():
    listing = "\n".join(f"instruction {number}" for number in range(1, 2001))
    result = CompileResult(status="correct", compiled=1, assembly={"first(int)": "ret", "second(int)": listing})

    def shown(**arguments):
        return CompileKernel(None).feedback(CompileArguments(kernel_code="", assembly="sass", **arguments), result)

    assert shown().endswith("SASS of first, lines 1 to 1 of 1:\nret")
    assert shown(kernel="third").endswith("The kernels are first, second.")
    page = shown(kernel="sec", first_line=1000)
    last = page.rpartition(" ")[2]
    assert f"lines 1000 to {last} of 2000:\ninstruction 1000\n" in page and len(page) <= CompileKernel.max_chars
