"""Whatever a runner says, the judge reads only what it may, and fails only in the ways that it blames on the runner."""

import socket
from array import array
from contextlib import suppress
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from agent_env.records import Failure
from agent_env.sandbox.contract.channel import HEADER, MAX_UNTRUSTED_FRAME_BYTES, Channel, ChannelError, PeerGarbled
from agent_env.sandbox.contract.messages import ArenaPlan, OutputLayout, RoundReport
from agent_env.sandbox.judge import draws
from agent_env.sandbox.judge.checks import Checks
from agent_env.sandbox.judge.comparison import Case
from agent_env.sandbox.judge.reference import Traits
from agent_env.sandbox.judge.results import Output, ResultTensor
from agent_env.sandbox.judge.rounds import Clock, RoundResult

EDGES = [-(2**63), -1, 0, 2**31, 2**62, 2**63 - 1]
numbers = st.one_of(st.integers(0, 6), st.sampled_from([*EDGES, 2**63, 10**30]))
REPORT = RoundReport(
    layouts=[OutputLayout(structure="Tensor", shapes=[[2, 3]], strides=[[3, 1]], dtypes=["float32"])],
    layout_of_call=[0],
)
FRAME = b"RoundReport " + REPORT.model_dump_json().encode()
SPLINTERS = [b"", b"\xff", b"\\ud800", b"NaN", b"1e999", b"9" * 5000, b"[" * 5000, b"null", b'"', b"}", b" "]


@given(st.integers(0, len(FRAME)), st.integers(0, 9), st.sampled_from(SPLINTERS), st.sampled_from([0, 0, 0, 1, 2**31]))
@settings(max_examples=200)
def test_any_frame_is_a_message_or_an_error_of_the_channel(at, cut, splinter, overstated):
    frame = FRAME[:at] + splinter + FRAME[at + cut :]
    ours, theirs = socket.socketpair()
    with ours, theirs, suppress(ChannelError):
        theirs.sendall(HEADER.pack(len(frame) + overstated) + frame)
        theirs.shutdown(socket.SHUT_WR)
        report = Channel(ours, MAX_UNTRUSTED_FRAME_BYTES).receive(RoundReport)
        assert RoundReport.model_validate_json(report.model_dump_json()) == report and not overstated


@given(
    st.lists(
        st.one_of(st.integers(0, 600).map(lambda n: 8 * n), st.integers(0, 4200), st.sampled_from(EDGES)), max_size=3
    )
)
@settings(max_examples=200)
def test_no_offset_reaches_outside_the_arena(offsets):
    plan = ArenaPlan(calls=1, input_bytes=1024, output_bytes=(512, 512), heap_bytes=2048)
    words = torch.arange(plan.total_bytes // 8 + 64)
    clock = Clock(SimpleNamespace(), 0, "cpu", plan, SimpleNamespace(memory=words.view(torch.uint8)), None)
    copies = clock._room_for([0])
    if len(offsets) != 2:
        with pytest.raises(PeerGarbled):
            clock._take(array("q", offsets).tobytes(), 1, copies)
    elif clock._take(array("q", offsets).tobytes(), 1, copies):
        assert [int(copy[0]) * 8 for copy in copies[0]] == offsets
        assert all(copy.min() >= 0 and copy.max() * 8 < plan.total_bytes for copy in copies[0])


@st.composite
def claims(draw):
    """Mostly true, since a claim that is wrong in its first field reaches nothing deeper."""
    shape = draw(st.sampled_from([(), (1,), (4,), (2, 3), (3, 1, 2), (0, 3), (1, 1)]))
    strides = [draw(st.one_of(st.just(true), numbers)) for true in torch.empty(shape).stride()]
    layout = {"structure": "Tensor", "shapes": [shape], "strides": [strides], "dtypes": ["float32"]}
    lies = {"shapes": st.lists(st.lists(numbers, max_size=3), max_size=2), "dtypes": st.lists(st.text(), max_size=2)}
    if field := draw(st.sampled_from([None, None, None, "shapes", "strides", "dtypes"])):
        layout[field] = draw(lies.get(field, lies["shapes"]))
    return shape, RoundReport(layouts=[layout], layout_of_call=draw(st.one_of(st.just([0]), st.lists(numbers))))


@given(claims())
@settings(max_examples=400)
def test_any_layout_shows_each_element_once_or_is_refused(claim):
    shape, report = claim
    inputs = draws.pack([torch.ones(2)], (draws.UNCHANGED,), torch.zeros(512, dtype=torch.uint8))
    case = Case(
        inputs,
        Output("Tensor", {"the output": torch.empty(shape)}, None, [ResultTensor.of("", torch.empty(shape))]),
        [],
    )
    outcome = RoundResult(1.0, report, {0: [torch.arange(128.0).view(torch.uint8)]}, 0, 0)
    reference = SimpleNamespace(
        traits=Traits(b"", 0),
        input_names=["x"],
        results_of=lambda template, returned, written, arguments: [ResultTensor.of("", *returned.values())],
    )
    with suppress(Failure, PeerGarbled):
        [got] = Checks(SimpleNamespace(reference=reference), inputs.memory).collect(case, 0, outcome).got
        assert got.shape == shape and sorted(got.flatten().tolist()) == list(range(got.numel()))
