"""The logs are made up, in the forms that Nsight Compute 2025 and compute-sanitizer of CUDA 11 to 13 print."""

import pytest

from agent_env.sandbox.runner.nvidia_reports import (
    METRICS,
    first_error,
    has_a_whole_fault,
    parse_bad_access,
    parse_counters,
)

WRITE, THREAD = "Invalid __global__ write of size 4 bytes", "by thread (5,0,0) in block (2,0,0)"


def table(*launches):
    """Each launch is a kernel's name, and the cells that differ from 1.5."""
    columns = sorted(METRICS, key=METRICS.get)
    rows = [["ID", "Process ID", "Kernel Name", "Block Size", *map(METRICS.get, columns)]]
    rows.append(["", "", "", "", *["%"] * len(columns)])
    rows += [[0, 7, name, "(32, 8, 1)", *(cells.get(each, 1.5) for each in columns)] for name, cells in launches]
    return "\n".join(["==PROF== Connected to process 7", *(",".join(f'"{cell}"' for cell in row) for row in rows)])


def fault(*lines):
    lines = ["COMPUTE-SANITIZER", *lines, "", "ERROR SUMMARY: 9 errors"]
    return parse_bad_access("\n".join(f"========= {line}" for line in lines), ("cuda.cu", "submission.py"))


def test_the_longest_launch_of_each_kernel_is_read():
    durations = [("a", "900"), ("b", "2,000"), ("a", "1,234,567"), ("c", "n/a"), ("d", "nan")]
    counters = parse_counters(table(*((name, {"duration_ns": each}) for name, each in durations)))
    assert [(each.name, each.duration_ns) for each in counters] == [("a", 1234567), ("b", 2000)]


def test_the_programs_prints_are_not_taken_for_a_report():
    printed = '"tuned","64"\nStopped\nat step 3\n'
    assert [each.name for each in parse_counters(printed + table(("a", {})))] == ["a"]
    assert (parse_counters(printed), parse_bad_access(printed, ())) == ((), None)


def test_a_growing_log_has_a_fault_once_its_first_report_has_ended():
    lines = ["COMPUTE-SANITIZER", WRITE, "    at fill+0x70 in cuda.cu:7", f"    {THREAD}", ""]
    log = "".join(f"========= {line}\n" for line in lines)
    assert [end for end in range(len(log) + 1) if has_a_whole_fault(log[:end])] == [len(log)]
    assert not has_a_whole_fault("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n")


def test_a_kernel_that_could_not_be_patched_keeps_its_other_counters():
    (kernel,) = parse_counters(table(("a", {"load_used_percent": "n/a"})))
    assert (kernel.load_used_percent, kernel.dram_percent) == (0, 1.5)


def test_a_tool_says_why_it_has_no_report():
    assert "administrators" in first_error("==ERROR== ERR_NVGPUCTRPERM - no permission")
    assert first_error("noise\n========= Error: Device not supported\nmore") == "Device not supported"


@pytest.mark.parametrize("address", ["Address", "Access to"])
@pytest.mark.parametrize(
    ("where", "file"),
    [
        ("fill(float *, int)+0x70 in cuda.cu:7", "cuda.cu"),
        ("fill(float *, int):0x70 in /tmp/work/cuda.cu:7", "cuda.cu"),
        ("0x70 in /tmp/work/cuda.cu:7:fill(float *, int)", "cuda.cu"),
        ("void <unnamed>::fill<(int)128, float>(T2 *)+0x70 in cuda.cu:7", "cuda.cu"),
        ("fill+0xec0 in submission.py:7", "submission.py"),
    ],
)
def test_the_sanitizers_report_is_read(where, file, address):
    nearest = "and is 5 bytes after the nearest allocation at 0x7f00 of size 1,024 bytes"
    found = fault(WRITE, f"    at {where}", f"    {THREAD}", f"    {address} 0x7f10 is out of bounds", f"    {nearest}")
    assert (found.file, found.line) == (file, 7)
    assert found.message == (
        f"an invalid global write of 4 bytes in fill, {THREAD}. The address is out of bounds, and is 5 bytes after "
        "the nearest allocation of size 1,024 bytes"
    )


@pytest.mark.parametrize("caller", [" fill(float *)+0x30 in cuda.cu:44", "/tmp/work/cuda.cu:44:fill(float *) [0x30]"])
def test_a_fault_in_a_header_has_the_kernels_name_and_line(caller):
    found = fault(WRITE, "    at put(float *)+0xb0 in header.hpp:9", f"    {THREAD}", f"        Device Frame:{caller}")
    assert (found.message, found.line) == (f"an invalid global write of 4 bytes in fill, {THREAD}", 44)


def test_the_line_of_a_later_fault_is_not_borrowed():
    found = fault(WRITE, "at theirs()+0x10", THREAD, "", WRITE, "at fill()+0x70 in cuda.cu:7", THREAD)
    assert (" in theirs," in found.message, found.line) == (True, 0)


@pytest.mark.parametrize(
    ("headline", "says"),
    [
        ("Invalid __shared__ ? of size 2048 bytes", "an invalid shared access of 2048 bytes in fill"),
        ("Out-of-range shared or local address", "Out-of-range shared or local address in fill"),
    ],
)
def test_a_fault_that_names_no_access_has_its_place(headline, says):
    found = fault("Warning: something else", "at other()+0x10", "", headline, "    at fill()+0x70 in cuda.cu:7")
    assert (found.message, found.line) == (says, 7)
