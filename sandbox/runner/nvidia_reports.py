"""Reads what Nsight Compute and compute-sanitizer print. Pure."""

import csv
import re
from pathlib import PurePath

from agent_env.records import MAX_KERNEL_NAME_CHARS, KernelCounters
from agent_env.sandbox.contract.builds import Diagnostic

METRICS = {
    "duration_ns": "gpu__time_duration.sum",
    "dram_percent": "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed",
    "sm_percent": "sm__throughput.avg.pct_of_peak_sustained_elapsed",
    "occupancy_percent": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "blocks": "launch__grid_size",
    "block_threads": "launch__block_size",
    "registers": "launch__registers_per_thread",
    "blocks_by_registers": "launch__occupancy_limit_registers",
    "blocks_by_shared_memory": "launch__occupancy_limit_shared_mem",
    "blocks_by_warps": "launch__occupancy_limit_warps",
    "blocks_by_hardware": "launch__occupancy_limit_blocks",
    "load_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_ld.sum",
    "load_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_ld.sum",
    "load_used_percent": "smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct",
    "store_requests": "l1tex__t_requests_pipe_lsu_mem_global_op_st.sum",
    "store_sectors": "l1tex__t_sectors_pipe_lsu_mem_global_op_st.sum",
    "store_used_percent": "smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct",
    "shared_wavefronts": "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum",
    "bank_conflicts": "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum",
    "local_load_sectors": "l1tex__t_sectors_pipe_lsu_mem_local_op_ld.sum",
    "local_store_sectors": "l1tex__t_sectors_pipe_lsu_mem_local_op_st.sum",
}
# These come from a patched copy of the kernel, which can't always be made or run.
OPTIONAL = ("load_used_percent", "store_used_percent")
CSV_HEADER = '"ID","Process ID"'
NUMBER = re.compile(r"\d+(\.\d+)?")
SANITIZERS_LINE = re.compile(r"^={9} *(.*)", re.MULTILINE)
# A fault that the hardware caught has no access, and may have no thread. An empty line ends a report.
FAULT = re.compile(
    r"^(?:Invalid __(?P<space>\w+)__ (?P<access>\S+) of size (?P<size>\d+).*|(?P<other>(?!Warning)[A-Z].*))\n"
    r"at (?P<where>.+)(?P<details>(?:\n.+)*)",
    re.MULTILINE,
)
THREAD = re.compile(r"^by (thread \S+ in block \S+)", re.MULTILINE)
ADDRESS = re.compile(r"^(?:Address|Access (?:at|to)) \S+ (is .*)(?:\n(and is .*?) at 0x\w+(.*))?", re.MULTILINE)
CALLER = re.compile(r"^Device Frame: *(.+)", re.MULTILINE)
SOURCE_LINE = re.compile(r"(?:^| in )([^\s:]+):(\d+)")
MAX_FUNCTION_CHARS = 100
TOOLS_ERROR = re.compile(r"^=+(?:ERROR=+| Error:) *(.*)", re.MULTILINE)
ERROR_COUNT = re.compile(r"^=+ ERROR SUMMARY: (\d+) errors?$", re.MULTILINE)


def parse_counters(log: str) -> tuple[KernelCounters, ...]:
    """Of `--csv --page raw --print-units base`. Each kernel's longest launch, and the longest kernel first."""
    # The program's own prints come before the table.
    lines = "".join(log.rpartition(CSV_HEADER)[1:]).splitlines() if CSV_HEADER in log else []
    launches = []
    for row in csv.DictReader(line for line in lines if line.startswith('"')):
        cells = {field: (row.get(metric) or "").replace(",", "") for field, metric in METRICS.items()}
        numbers = {field: float(cell) for field, cell in cells.items() if NUMBER.fullmatch(cell)}
        # The row of units has no numbers, and neither has a launch that couldn't be measured.
        if len(values := dict.fromkeys(OPTIONAL, 0.0) | numbers) == len(METRICS):
            launches.append(KernelCounters(name=row["Kernel Name"][:MAX_KERNEL_NAME_CHARS], **values))
    longest: dict[str, KernelCounters] = {}
    for launch in sorted(launches, key=lambda each: -each.duration_ns):
        longest.setdefault(launch.name, launch)
    return tuple(longest.values())


def _first_fault(log: str) -> re.Match[str] | None:
    return FAULT.search("\n".join(SANITIZERS_LINE.findall(log)))


def has_a_whole_fault(log: str) -> bool:
    """Of a log that is still being written."""
    found = _first_fault(log.rpartition("\n")[0])
    return bool(found and found.string[found.end() :])


def parse_bad_access(log: str, own_files: tuple[str, ...]) -> Diagnostic | None:
    """The first. One inside a header is put at the line of the submission that led there."""
    if not (found := _first_fault(log)):
        return None
    frames = [found["where"], *CALLER.findall(found["details"])]
    what = found["other"]
    if not what:
        access = "access" if found["access"] == "?" else found["access"]
        what = f"an invalid {found['space']} {access} of {found['size']} bytes"
    message = f"{what} in {_function(frames[-1])}"
    if thread := THREAD.search(found["details"]):
        message += f", by {thread[1]}"
    if address := ADDRESS.search(found["details"]):
        message += f". The address {address[1]}" + f", {address[2]}{address[3]}" * bool(address[2])
    places = [(PurePath(file).name, int(line)) for frame in frames for file, line in SOURCE_LINE.findall(frame)]
    file, line = next((place for place in places if place[0] in own_files), ("", 0))
    return Diagnostic(message=message, file=file, line=line)


def _function(frame: str) -> str:
    """Of `f(int)+0x70 in a.cu:7`, or of the older `0x70 in a.cu:7:f(int)`. Without its template's arguments."""
    name = re.sub(r"^(0x\w+ in )?(\S+:\d+:)?(void )?|(\(anonymous namespace\)|<unnamed>)::", "", frame)
    return re.split(r"[(<]|[+:]0x| \[0x| in ", name)[0][:MAX_FUNCTION_CHARS]


def why_not_clean(log: str, exit_code: int) -> str:
    """Empty only if the sanitizer watched a program to its end, and counted no error."""
    if TOOLS_ERROR.search(log):
        return first_error(log)
    if not (counts := ERROR_COUNT.findall(log)):
        return f"it gave no summary: {first_error(log)}"
    if counts[-1] != "0":
        return f"it counted errors of another kind than an invalid access: {counts[-1][:20]}"
    return f"the program ended with code {exit_code}" if exit_code else ""


def first_error(output: str) -> str:
    """Why a tool gave no report."""
    if "ERR_NVGPUCTRPERM" in output:
        return "the driver lets only administrators read the GPU's counters"
    said = TOOLS_ERROR.search(output)
    return (said[1] if said else output.strip().rpartition("\n")[2])[:300] or "it printed nothing"
