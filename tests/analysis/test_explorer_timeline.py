"""The page's timeline, its limits and its keys, in Chromium, on traces that need no PyTorch."""

import json
import re

import numpy as np
import pytest
from harness import MIB, ROOT, program, wait_until

# Written and not recorded, so that no sample of the driver's comes between its events.
JOB = "alloc 1 step region </script><b>load alloc 8 end step alloc 64 free alloc 2 step alloc 4 free alloc 2"


def report(job, *arguments, status=0):
    return json.loads(job.command("report", job.out, "--json", *arguments, status=status).stdout)["traces"][0]


def write(job, actions=JOB, rank=0):
    trace = job.out / f"traces/rank{rank}_node_1"
    job.run(program("written_trace"), trace, "fact", "rank", rank, *actions.split(), preload=())


def write_random(job, events, *options):
    job.run(program("random_trace"), job.out / "traces/rank0_node_1", 1, events, *options, preload=())


def groups_of(found):
    return {group["name"]: (group["bytes"], group["blocks"]) for group in found["groups"]}


def test_the_pointer_hovers_picks_selects_and_zooms(job, explore):
    write(job)
    page = explore(job, colour="heap")
    assert page.texts("#top td.number")[0] == "73.00 MiB"
    peak, (_, events) = page.moment(), page.data()["traces"][0]["range"]
    across = lambda moment: (moment + 0.5) / (events + 1)  # noqa: E731
    assert page.colour_at(across(peak), 0.4) != page.colour_at(across(peak + 1), 0.4)
    page.hover_timeline(across(peak), 0.4)
    assert all(text in page.text("#tooltip") for text in ("step 1,", "73.00 MiBlive", "64.00 MiB"))
    page.hover_timeline(across(peak - 4), 0.07)
    assert page.text("#tooltip").startswith("</script><b>load 3 events")

    page.click_timeline(across(peak + 2), 0.3)
    assert (page.bytes(), page.page.is_visible("#block")) == (11 * MIB, False)
    page.click_timeline(across(peak), 0.4)
    assert "A block of 64.00 MiB" in page.text("#block")
    page.drag_timeline(across(peak - 1), 0.999)
    assert page.bytes() == 4 * MIB

    page.hover_timeline(across(peak), 0.4)
    page.page.mouse.wheel(0, -100)
    zoom = page.url_state("from")
    assert int(zoom["from"]) <= peak < int(zoom["to"]) < int(zoom["from"]) + events


def test_the_keyboard_reaches_it_and_the_url_restores_it(job, explore):
    write(job)
    page = explore(job)
    page.page.focus("#to-peak")
    page.press("Tab")
    page.press("ArrowRight")
    assert page.bytes() == 9 * MIB
    page.press("p", "ArrowUp")
    assert "A block of 64.00 MiB" in page.text("#block")
    page.press("ArrowDown", "+", "]", "Shift+End")
    assert "A block of 8.00 MiB" in page.text("#block") and page.bytes() == 2 * MIB
    page.press("/", ">", "1")
    wait_until(lambda: page.url_state("q")["q"] == ">1", "the whole search in the URL")
    state = page.url_state("q")
    assert {"from", "to", "since", "at", "block"} <= set(state)

    before = page.text("#explorer"), page.page.evaluate("timeline.toDataURL()")
    assert (
        page.open(page.path, **state).text("#explorer"),
        page.page.evaluate("timeline.toDataURL()"),
    ) == before
    wrong = {
        "trace": 7,
        "at": "1e99",
        "from": -5,
        "to": -9,
        "by": "constructor",
        "block": 3**30,
        "flame": "x",
    }
    assert page.show(**wrong).bytes() == 73 * MIB


def test_a_click_on_a_label_replaces_its_negation_and_a_second_clears_it(job, explore):
    write(job)
    page = explore(job)
    page.page.focus("#timeline")
    page.press("p", "ArrowUp")
    page.search('>1 -heap="cuda"')
    for expected in ('>1 heap="cuda"', ">1"):
        page.click("#block [data-key=heap]")
        assert page.page.input_value("input[type=search]") == expected


def test_a_trial_that_pytorch_catches_is_not_called_an_oom(job, explore):
    write(job, "alloc 1 alloc 1 alloc 1 trial 64 alloc 2 alloc 2 alloc 2")
    page = explore(job)
    _, events = page.data()["traces"][0]["range"]
    tips = []
    for column in range(2 * events):
        page.hover_timeline((column / 2 + 0.01) / (events + 1), 0.4)
        tips.append(page.text("#tooltip"))
    assert "No room for a trial" in "".join(tips) and "Out of memory" not in "".join(tips)


def test_light_and_dark_follow_the_system_or_the_reader(job, explore):
    write(job)
    page = explore(job)

    def looks():
        return page.page.evaluate("[getComputedStyle(document.body).backgroundColor, timeline.toDataURL()]")

    light, dark = looks(), (page.show(theme="dark"), looks())[1]
    assert light[0] == "rgb(255, 255, 255)" != dark[0] and light[1] != dark[1]
    page.page.emulate_media(color_scheme="dark")
    assert (page.show(), looks())[1] == dark
    assert (page.show(theme="light"), looks())[1] == light
    page.page.emulate_media(color_scheme="light")


def test_the_colours_stay_apart_with_any_colour_blindness():
    source = (ROOT / "converter/explorer/page/colouring.js").read_text()
    colours = np.array([list(bytes.fromhex(digits)) for digits in re.findall(r'"#(\w{6})"', source)]) / 255
    assert len(colours) == 11
    linear = np.where(colours <= 0.04045, colours / 12.92, ((colours + 0.055) / 1.055) ** 2.4)
    to_xyz = np.array([[0.4339, 0.3762, 0.1899], [0.2126, 0.7152, 0.0722], [0.0177, 0.1095, 0.8728]])
    # Full vision, and Machado's matrices for the lack of each cone.
    for eye in (
        np.eye(3),
        [[0.152, 1.053, -0.205], [0.115, 0.786, 0.099], [-0.004, -0.048, 1.052]],
        [[0.367, 0.861, -0.228], [0.280, 0.673, 0.047], [-0.012, 0.043, 0.969]],
        [[1.256, -0.077, -0.179], [-0.078, 0.931, 0.148], [0.005, 0.691, 0.304]],
    ):
        x, y, z = np.cbrt(np.clip(linear @ np.transpose(eye), 0, 1) @ to_xyz.T).T
        lab = np.stack([116 * y, 500 * (x - y), 200 * (y - z)], axis=1)
        distances = np.linalg.norm(lab[:, None] - lab[None], axis=2)
        assert distances[np.triu_indices(len(lab), 1)].min() > 15


def test_each_device_equals_the_report_on_it_and_no_zoom_loses_the_peak(job, explore):
    write_random(job, 20_000, "gaps")
    page = explore(job, "--peak-of", "device", status=3)
    for device in (0, 1):
        found = report(job, "--device", device, "--steps", "100-110", "--by", "category", status=3)
        assert page.show(device=device, at=found["events"], by="category").groups() == groups_of(found)

    # The search leaves what `allocated` counts. A column has 16 moments, and shows the highest.
    found = report(job, "--device", 1, status=3)
    events = page.data()["traces"][0]["range"][1]
    page.show(device=1, q="heap:torch").click_timeline((found["events"] + 0.5) / (events + 1))
    assert page.bytes() == found["bytes"]["allocated"]
    assert "missing the events" in page.show(at=2000).text("#moment")


@pytest.mark.long
def test_a_trace_full_of_nonsense_breaks_no_view(job, explore):
    write_random(job, 4000, "nonsense")
    page = explore(job)
    for lane in page.data()["traces"][0]["lanes"]:
        for view in (
            {"tab": "segments", "axis": "time"},
            {"tab": "flame", "colour": "line", "changes": "true"},
        ):
            page.show(device=lane["device"], at=3000, **view).click_timeline(0.7, 0.8)
            assert page.text("#moment h2").startswith("Alive") and not page.text("#notice")


def test_beyond_the_limit_it_keeps_the_overview_and_the_peak_and_says_so(job, explore):
    write_random(job, 20_000)
    page = explore(job, "--html-events", 2000, by="birth")
    found = report(job, "--by", "birth")
    first, last = page.data()["traces"][0]["detail"]
    assert last - first == 2000 and first <= found["events"] <= last
    assert page.groups() == groups_of(found)
    assert f"single blocks for events {first:,} to {last:,}, around the peak" in page.text("#notice")

    page.click_timeline(0.9 if first < 10_000 else 0.1, 0.9)
    assert "only the overview here" in page.text("#moment") and page.groups() == {}
    page.hover_timeline(0.91 if first < 10_000 else 0.11, 0.9)
    assert re.search(r"[1-9]\d*\.\d\d MiBlive", page.text("#tooltip"))
    assert "needs --html" in job.command("report", job.out, "--html-events", 5, status=2).stderr


@pytest.mark.long
def test_blocks_that_compress_badly_give_way_to_the_file_s_limit(job, explore):
    write_random(job, 9_000_000)
    page = explore(job, by="category")
    first, last = page.data()["traces"][0]["detail"]
    assert 4_000_000 < last - first < 9_000_000 and 15e6 < page.path.stat().st_size < 30e6
    assert page.groups() == groups_of(report(job, "--by", "category"))
    # The summary has forgotten these steps, and the detail's last must not stand for them.
    assert "step" not in page.show(at=last + 5000).text("#moment .quiet")


def test_earlier_steps_keep_their_peaks(job, explore):
    write(job)
    page = explore(job, "--steps", 2)
    assert page.bytes() == 15 * MIB
    page.click("#zoom-all")
    page.hover_timeline(0.5, 0.9)
    assert "step 1," in page.text("#tooltip") and "73.00 MiBlive" in page.text("#tooltip")


def test_beyond_32_ranks_the_rest_keep_their_steps_peaks(job, explore):
    for rank in range(34):
        write(job, f"step alloc {100 if rank == 33 else 10} step", rank)
    page = explore(job)
    assert page.bytes() == 100 * MIB and len(page.texts("#ranks button")) == 34
    page.click("#ranks button:has-text('rank 32')")
    assert "peak of 10.00 MiB" in page.text("#notice") and "--rank 32" in page.text("#notice")
    assert page.data()["traces"][32]["lanes"][0]["outline"][0][1] == 10 * MIB


def test_what_is_asleep_is_left_out_as_in_the_report(job, explore):
    write(job, "tensor 10 tensor 30 step sleep 30 step oom 500 step wake 30 step")
    page = explore(job, "--oom", tab="segments")
    assert page.bytes() == sum(report(job, "--oom")["categories"].values()) == 10 * MIB
    assert page.number("#fragmentation", "reserved") == 10 * MIB
    for moment, live in ((5, 40), (6, 10), (9, 10), (10, 40)):
        assert page.show(at=moment).bytes() == live * MIB
    page.hover_timeline(7.5 / 12, 0.3)
    assert "10.00 MiBreserved10.00 MiBlive" in page.text("#tooltip")


def test_processes_on_one_device_are_stacked_by_the_clock(job, explore):
    for rank, (uuid, size) in enumerate([("GPU-a", 10), ("GPU-a", 20), ("GPU-b", 40)]):
        write(job, f"fact device_uuid.0 {uuid} alloc {size} step step", rank)
    page = explore(job)
    (title,) = page.texts("#shared h2")
    assert title.startswith("2 processes share") and "GPU-a" in title
    assert page.number("#shared canvas", "highest") == 30 * MIB
    page.click("#shared button:has-text('rank 1')")
    assert page.bytes() == 20 * MIB


@pytest.mark.long
def test_a_trace_of_several_stretches_has_each_block_once(job, explore):
    write_random(job, 900_000, "gaps")  # the second stretch ends in a gap
    page = explore(job, status=3)
    for steps in ("100", "5000-5600", "10000-10300", "11500", "14000"):
        found = report(job, "--steps", steps, "--by", "birth", status=3)
        state = {"device": found["device"], "at": found["events"], "by": "birth"}
        assert page.show(**state).bytes() == sum(found["categories"].values())
