"""The text, the trace and the picture, on reports and timelines that are edited to show one thing each."""

import json
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import pytest

from benchmarks.calibration import KERNELS, model
from tilemlir.performance import replay
from tilemlir.performance.picture import as_picture
from tilemlir.performance.report import MemoryUse, Occupancy, Tile
from tilemlir.performance.text import spell_seconds
from tilemlir.performance.timeline import WRITE_BACK, Slice, as_trace

SVG = "{http://www.w3.org/2000/svg}"


def analyse(**figures):
    return model(KERNELS / "softmax.mlir", "dav-2201").analyse([(8, 4096), (8, 4096)], figures)


@pytest.fixture(scope="module")
def analysis():
    return analyse()


def with_lanes(analysis, lanes, length):
    return replace(analysis.timelines[0], lanes=lanes, length=length)


def drawn(*timelines):
    """The words of the picture, and the width and the hint of each slice."""
    root = ElementTree.fromstring(as_picture(timelines))
    boxes = [(float(box.get("width")), box[0].text) for box in root.iter(f"{SVG}rect") if len(box)]
    return [text.text for text in root.iter(f"{SVG}text")], boxes


def test_the_text_says_what_its_figures_leave_unclear(analysis):
    tiles = Tile("%a", "8xf32", 1, 0, 32), Tile("%b", "4xf32", 1, 16, 16), Tile("%c", "4xf32", 1, 32, 16)
    kernel = replace(
        analysis.report.kernels[0],
        memories=(MemoryUse("shared", 48, 96, tiles),),
        occupancy=Occupancy(128, 255, 255, 400, 800, 400, 1, 0.1, ("registers",)),
    )
    text = repr(replace(analysis.report, kernels=(kernel,)))
    assert [line.split()[0] for line in text.splitlines() if "shares bytes with %a" in line] == ["%b"]
    assert text.count("shares bytes") == 1 and "400 bytes, and 800 reloaded" in text


def test_a_launch_that_outweighs_its_blocks_is_named():
    blocks_alone = analyse(launch_us=0).report
    assert "the launch itself takes 75% of the time" in str(analyse(launch_us=3e6 * blocks_alone.seconds).report)
    assert "the launch itself" not in str(blocks_alone)


def test_a_short_time_is_not_rounded_to_nothing():
    assert [spell_seconds(time) for time in (4e-9, 4e-6, 0.04, 40)] == ["0.004 us", "4.0 us", "40.0 ms", "40.0 s"]


def test_a_call_without_a_launch_says_so(analysis):
    assert "launches no kernel" in str(replace(analysis.report, kernels=(), seconds=0))
    assert drawn() == (["This call launches no kernel."], [])


@pytest.mark.parametrize("to_whole", [int, round])
def test_slices_meet_exactly_however_a_reader_rounds(analysis, to_whole):
    lanes = {name: [Slice(at * 1.001, (at + 1) * 1.001, "op", "", False) for at in range(300)] for name in "ab"}
    events = json.loads(as_trace([with_lanes(analysis, lanes, 301)] * 2))["traceEvents"]
    slices = [event for event in events if event["ph"] == "X"]
    times = [(to_whole(event["ts"] * 1000), to_whole(event["dur"] * 1000)) for event in slices[:300]]
    assert all(start + length == following for (start, length), (following, _) in pairwise(times))
    assert not {event["pid"] for event in slices} & {event["tid"] for event in slices}


def test_the_timeline_is_not_blank_while_stores_drain():
    (timeline,) = analyse(dram_gb_per_s=1).timelines
    (drain,) = timeline.lanes[WRITE_BACK]
    assert timeline.lanes["vector MTE3"][-1].end <= drain.start < 0.6 * drain.end and drain.end == timeline.length


def test_a_replay_that_stops_early_is_not_called_whole(analysis, monkeypatch):
    monkeypatch.setattr(replay, "_STEP_BUDGET", 8)
    assert analysis.timelines[0].is_whole and not analyse().timelines[0].is_whole


def test_a_lane_of_very_short_ops_is_drawn_as_busy(analysis):
    ops = [Slice(at, at + 1, "AB"[at % 2], "k.mlir:1", False) for at in range(20_000)]
    assert drawn(with_lanes(analysis, {"vector V": ops}, 20_000))[1] == [(899.4, "short ops")]


def test_like_ops_of_two_lines_keep_their_own(analysis):
    ops = [Slice(at, at + 1, "Add %x", f"k.mlir:{at}", False) for at in (0, 1)]
    assert [hint for _, hint in drawn(with_lanes(analysis, {"V": ops}, 2))[1]] == [f"Add %x (k.mlir:{n})" for n in "01"]


def test_waits_for_a_queue_do_not_set_the_close_up(analysis):
    lanes = {
        "vector S": [Slice(at, at + 0.9, "V's queue", "", True) for at in range(1000)],
        "vector V": [Slice(at, at + 50, "MTE2_V 0", "", True) for at in range(0, 1000, 100)],
    }
    words, _ = drawn(with_lanes(analysis, lanes, 1000))
    assert words.count("MTE2_V") + words.count("MTE2_V 0") == 10


def test_a_long_title_keeps_its_ends(analysis):
    title = drawn(replace(analysis.timelines[0], title=f"k({'4096x4096, ' * 30}1) on a chip"))[0][0]
    assert len(title) == 120 and title.startswith("k(4096") and title.endswith("on a chip")
