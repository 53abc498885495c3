import html
import json
import os
import re
import shutil
import subprocess

import pytest

from godiff_edge.bench import charts
from godiff_edge.bench.bench import bench
from godiff_edge.bench.suite import Suite
from godiff_edge.bench.text import render_terminal
from tests.bench.fakes import detector, picture, write_set

CLASS = '<b id="leak">a|b</b> *c* & {{ 7*7 }}\x1b[31m'
MODEL = "<u id=leak>" + "long" * 25
FILE = "<i id=leak>'&amp;"

# Opens the report in a frame of each width, and says what the browser made of it.
PROBE = """<body><pre></pre><script>
const look = (width) => new Promise((done) => {
  const frame = Object.assign(document.createElement("iframe"), {width, height: 700, src: "out/report.html"});
  frame.onload = async () => {
    const page = frame.contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
    const shown = (selector) => all(selector).filter((one) => one.getBoundingClientRect().width > 0).length;
    const size = (one) => one.getBoundingClientRect().width;
    all("details").forEach((fold) => fold.open = true);
    const seen = {
      overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
      first: page.body.querySelector("h1").textContent,
      verdictEnds: page.body.querySelector("h1").getBoundingClientRect().bottom,
      sections: all("section").map((one) => one.id),
      deadLinks: all("a, use").filter((one) => !page.querySelector(one.getAttribute("href"))).length,
      leaks: all("#leak, script").length,
      loaded: frame.contentWindow.performance.getEntriesByType("resource").length,
      text: page.body.textContent,
      bars: all("#weather .bar").map((bar) => size(bar) / size(bar.parentNode)),
      cells: shown("#corruptions .heat"),
      curves: shown(".curves polyline"),
      misses: shown(".frames .miss rect"),
      pictures: await Promise.all(all("image").map(async (one) => {
        const image = Object.assign(new Image(), {src: one.getAttribute("href")});
        await new Promise((loaded) => image.onload = image.onerror = loaded);
        return image.naturalWidth;
      })),
    };
    page.querySelector("#show-miss").click();
    done({...seen, missesSwitchedOff: shown(".frames .miss rect")});
  };
  document.body.append(frame);
});
const print = (seen) => document.querySelector("pre").textContent = JSON.stringify(seen);
Promise.all([360, 1200].map(look)).then(print);
</script>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, classes = tmp_path_factory.mktemp("page"), ("car", CLASS)
    write_set(folder / "root/daytime-sunny", [picture()], classes)
    write_set(folder / "root/night-rainy", [picture(), picture(person=0)], classes, prefix=FILE)
    suite = Suite(
        gates={"min_mpc": 90, "max_p99_ms": 60_000},
        corruptions={"enabled": True, "names": ["fog", "contrast"], "severities": [1, 2, 3]},
    )
    models = {MODEL: detector(classes=classes), "other": detector(100, classes=classes)}
    report = bench(models, folder / "root", folder / "out", suite=suite)
    (folder / "terminal.txt").write_text(render_terminal(report))
    return folder


@pytest.fixture(scope="module")
def views(folder):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if browser is None:
        pytest.skip("needs Chromium on PATH")
    (folder / "probe.html").write_text(PROBE)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-sync"
    flags += " disable-component-update allow-file-access-from-files virtual-time-budget=20000 dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = [browser, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={folder / 'profile'}"]
    dom = subprocess.check_output([*command, (folder / "probe.html").as_uri()], text=True, timeout=180)
    phone, desktop = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    return {"phone": phone, "desktop": desktop}


@pytest.mark.parametrize("screen", ["phone", "desktop"])
def test_in_a_browser(views, screen):
    seen = views[screen]
    assert seen["first"] == "FAIL: 2 of 6 gates missed"
    assert seen["verdictEnds"] < 200
    assert (
        " ".join(seen["sections"]) == "weather differences trade-off latency classes corruptions worst method"
    )
    assert (seen["overflow"], seen["deadLinks"], seen["leaks"], seen["loaded"]) == (0, 0, 0, 0)
    assert all(name in seen["text"] for name in (CLASS, MODEL, FILE))
    assert seen["bars"] == pytest.approx([1, 1, 0.773, 0.773, 0.773, 0.773], abs=0.01)
    assert (seen["cells"], seen["curves"], seen["pictures"]) == (12, 8, [96])
    assert (seen["misses"], seen["missesSwitchedOff"]) == (2, 0)


def test_names_stay_text_in_markdown_and_on_the_terminal(folder):
    markdown = (folder / "out/report.md").read_text()
    assert '| &lt;b id="leak"&gt;a\\|b&lt;/b&gt; \\*c\\* &amp; {{ 7\\*7 }}\\\\x1b\\[31m ' in markdown
    assert "<" not in markdown
    assert "\x1b" not in (folder / "terminal.txt").read_text()


@pytest.mark.parametrize(
    ("axis", "ticks"),
    [
        (charts.linear_axis([37.2]), [0, 10, 20, 30, 40]),
        (charts.linear_axis([-1.3, 0.4]), [-1.5, -1, -0.5, 0, 0.5]),
        (charts.linear_axis([5.1, 5.9], from_zero=False), [5, 5.2, 5.4, 5.6, 5.8, 6]),
        (charts.linear_axis([0]), [0, 0.5, 1]),
        (charts.latency_axis([4, 700]), [1, 10, 100, 1000]),
    ],
)
def test_axes_have_round_ticks(axis, ticks):
    assert axis.ticks == ticks
    assert axis.at(ticks[1]) == pytest.approx(100 / (len(ticks) - 1), abs=0.01)


@pytest.mark.parametrize("power", range(-17, 1))
def test_an_axis_has_a_length_however_close_its_values_are(power):
    """A lone timed call is both ends of its chart: once rounded, and once not."""
    for low in (0.203, 12.5, 851):
        for high in (low + 10**power, low + 0.6 * 10**power, low - 0.1 * 10**power):
            axis = charts.linear_axis([low, high], from_zero=False)
            assert axis.ticks == sorted(set(axis.ticks))
            assert (axis.at(axis.ticks[0]), axis.at(axis.ticks[-1])) == (0, 100)
            assert axis.ticks[0] - 1e-9 <= high <= axis.ticks[-1] + 1e-9
