"""The report and the review page in Chromium, which the tests share, and in Firefox."""

import os
import shutil
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from playwright.sync_api import sync_playwright
from reporting.experiments import CLASSES, report, write_experiment

from sed.cli.main import run_command

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
FIREFOX = shutil.which("firefox-esr") or shutil.which("firefox")
FORMULA, TYPED = '=HYPERLINK("x")', '=1+1 "é" </script>'
PHONE = {"width": 390, "height": 700}
PREFERENCES = {
    "media.volume_scale": "1.0",  # Marionette turns it down.
    "network.dns.disabled": True,
    "app.update.disabledForTesting": True,
    "datareporting.policy.dataSubmissionEnabled": False,
    "toolkit.telemetry.enabled": False,
}


@pytest.fixture(scope="module")
def chromium():
    if not CHROMIUM:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:  # It turns background networking and updates off.
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(chromium):
    """It must raise no error or dialog, and ask for nothing but one file."""
    page, troubles, requests = chromium.new_page(offline=True, viewport=PHONE), [], set()
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: requests.add(request.url))
    yield page
    page.close()
    assert not troubles
    assert [url[:5] for url in requests if not url.startswith(("data:", "blob:"))] == ["file:"]


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_the_report_on_a_phone_and_on_paper(page, tmp_path):
    classes = (*CLASSES, *(f"{'a_very_long_name_' * 3}{number}" for number in range(37)))
    write_experiment(tmp_path / "exp", tmp_path / "data", classes)
    decoded = tmp_path / "exp" / "decode" / "test"
    shutil.copy(decoded / "events.tsv", decoded / "candidates.tsv")  # For the widest table.
    results = report(tmp_path / "exp", tmp_path / "data", "--bootstrap", "20")
    page.goto((tmp_path / "exp" / "report.html").as_uri())
    names = page.locator(".sortable tbody td:first-child")
    assert names.all_inner_texts() == list(classes) and page.locator("script").count() == 1
    text = page.inner_text("body")
    assert f"{results['event_f1']:.3f}" in text and "abc1234" in text and "f00d" in text
    assert page.evaluate("[...document.images].every(image => image.naturalWidth)")

    score = page.locator(".sortable tbody td:nth-child(2)").first.bounding_box()
    assert not overflows(page) and score["x"] + score["width"] < PHONE["width"]
    plot = page.locator(".plot").first
    assert plot.locator("img").first.evaluate("image => image.width / image.naturalWidth") > 0.95
    legend = plot.locator("figcaption span:has(svg)").all_inner_texts()
    assert len({name.strip() for name in legend} & set(classes)) == 10

    page.locator(".sortable tbody td:nth-child(6)").first.evaluate("x => x.innerText = '1,164.0'")
    page.get_by_role("button", name="False alarms an hour").press("Enter")
    rates = page.locator(".sortable tbody td:nth-child(6)").all_inner_texts()
    rates = [float(rate.replace(",", "")) for rate in rates]
    assert rates == sorted(rates) and any(100 < rate < 1000 for rate in rates)

    page.wait_for_function("document.querySelector('audio').duration >= 4")
    page.locator(".spectrogram").first.click()
    page.wait_for_function("document.querySelector('audio').currentTime > 2")

    page.set_viewport_size({"width": 700, "height": 1000})  # A4, within its margins.
    page.emulate_media(media="print")
    cut_off = "box => box.scrollHeight > box.clientHeight || box.scrollWidth > box.clientWidth"
    assert not page.evaluate(f"[...document.querySelectorAll('.scroll')].some({cut_off})")
    assert page.evaluate("getComputedStyle(document.body).printColorAdjust") == "exact"


@pytest.fixture(scope="module")
def review_page(tmp_path_factory):
    """Its first clip is a call of 40 ms at 3 kHz, with others at 1 kHz close by."""
    folder, times = tmp_path_factory.mktemp("review"), np.arange(30 * 16_000) / 16_000
    pitch = np.where((times >= 1) & (times < 1.04), 3000, 1000)
    calls = 0.5 * np.sin(2 * np.pi * pitch * times) * (times % 0.125 < 0.04)
    soundfile.write(folder / "=dawn.wav", calls, 16_000)
    rows = [(1, 1.04, "<script>"), (3, 28, FORMULA), *((n, n + 1, "car_horn") for n in range(3))]
    rows += [(5, 6, f"the class {number}") for number in range(12)]
    found = pd.DataFrame(rows, columns=["onset", "offset", "event_label"])
    found.assign(filename="=dawn.wav").to_csv(folder / "found.csv", index=False)
    paths = folder / "found.csv", folder / "=dawn.wav", "--out", folder / "found.html"
    run_command(["review", *map(str, paths), "--channel", "1"])
    return folder / "found.html"


def test_the_review_page_takes_only_the_verdicts_that_were_meant(page, review_page, tmp_path):
    def type_after_listening(keys):
        page.clock.run_for(1000)
        page.keyboard.type(keys)

    page.clock.install(time=0)
    page.clock.pause_at(1_000_000)
    page.goto(review_page.as_uri())
    assert page.inner_text("#class") == "<script>" and page.locator("script").count() == 2
    assert "channel 1" in page.inner_text("h1") and not overflows(page)
    assert page.locator("#close .detection").bounding_box()["width"] > 50
    assert "5 kHz" in page.inner_text("#close .axis")

    page.dblclick("#accept")
    page.keyboard.type("a")
    assert page.inner_text("#count") == "1 of 17 judged"
    assert "the middle 10\xa0s of a detection of 25\xa0s" in page.inner_text("#excerpt")
    type_after_listening("a")
    page.reload()
    type_after_listening("ur")  # The second verdict is taken back.
    for unclear in "", "class", "Car horn", "none":
        type_after_listening(f"l{unclear}\n")
        page.click("#cancel")
    page.dblclick("#relabel")
    page.keyboard.press("Escape")
    assert page.inner_text("#count") == "2 of 17 judged"
    for name in "car", "hyper", TYPED:  # Part of a name finds its class, if that is another.
        type_after_listening(f"l{name}\n")

    page.locator(".marks span").last.click()
    assert page.inner_text("#class") == "the class 9"
    assert 0 <= page.locator("#class").bounding_box()["y"] < 100
    page.fill("#listener", "Ann B/")
    with page.expect_download() as download:
        page.click("#save")
    assert download.value.suggested_filename.startswith("found.channel1.Ann-B-.1970")
    download.value.save_as(saved := tmp_path / "saved.tsv")
    cells = pd.read_csv(saved, sep="\t", keep_default_na=False)
    assert list(cells["verdict"][:6]) == ["accept", "reject", *["relabel"] * 3, ""]
    assert list(cells["new_label"][2:5]) == ["car", f"'{FORMULA}", f"'{TYPED}"]
    assert list(cells.iloc[1, :4]) == ["'=dawn.wav", 10.5, 20.5, f"'{FORMULA}"]


def waited_for(value, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := value()):
        assert time.monotonic() < deadline
        time.sleep(0.1)
    return found


@pytest.fixture
def loudspeaker(monkeypatch):
    """A sound server of the test's own. It yields the file of what is played, at 16 kHz."""
    if not shutil.which("pulseaudio"):
        pytest.skip("pulseaudio is not on PATH")
    with ExitStack() as stack:

        def start(*command, **options):
            stack.callback(stack.enter_context(subprocess.Popen(command, **options)).kill)

        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))  # A socket's path is short.
        own = os.environ | {"HOME": str(home), "XDG_RUNTIME_DIR": str(home)}
        socket = f"module-native-protocol-unix socket={home}/socket auth-anonymous=1"
        start("pulseaudio", "-n", "-L", "module-null-sink", "-L", socket, env=own)
        waited_for((home / "socket").exists)
        monkeypatch.setenv("PULSE_SERVER", f"unix:{home}/socket")
        form = "--rate=16000", "--channels=1", "--format=s16le", "--latency-msec=100"
        output = stack.enter_context((home / "played").open("wb"))
        start("parec", "-d", "null.monitor", *form, stdout=output)
        yield home / "played"


@pytest.mark.skipif(not FIREFOX, reason="firefox is not on PATH")
@pytest.mark.filterwarnings("ignore:'telnetlib' is deprecated")
def test_firefox_plays_the_detection_alone_and_saves(review_page, loudspeaker, tmp_path, capsys):
    from marionette_driver.marionette import Marionette

    def sound_after(place):
        samples = np.fromfile(loudspeaker, "<i2", offset=place // 2 * 2) / 2**15
        loud = np.flatnonzero(abs(samples) > 0.1)
        return len(loud) and loud[-1] < len(samples) - 4000 and [samples[loud[0] : loud[-1]]]

    def played():
        """Its seconds and its pitch."""
        place = loudspeaker.stat().st_size
        firefox.actions.sequence("key", "keys").send_keys(" ").perform()
        (sound,) = waited_for(lambda: sound_after(place))
        return len(sound) / 16_000, np.abs(np.fft.rfft(sound, 16_000)).argmax()

    prefs = PREFERENCES | {"browser.download.dir": str(tmp_path), "browser.download.folderList": 2}
    log = str(tmp_path / "gecko.log")  # Marionette deletes whatever is at this path.
    firefox = Marionette(bin=FIREFOX, port=0, headless=True, gecko_log=log, prefs=prefs)
    try:
        firefox.start_session()
        firefox.navigate(review_page.as_uri())
        # On a busy machine the sound may drop out.
        assert any(played() == pytest.approx((0.04, 3000), rel=0.05) for _ in range(5))
        firefox.actions.sequence("key", "keys").send_keys("as").perform()
        (saved,) = waited_for(lambda: [p for p in tmp_path.glob("*.tsv") if p.stat().st_size])
    finally:
        firefox.cleanup()
    run_command(["review", str(review_page.with_suffix(".csv")), "--judged", str(saved)])
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["<script>", "1", "1.00"]
