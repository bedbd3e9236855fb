"""`review`: what it picks, the precision that it gives, and its page in a real browser."""

import base64
import io
import json

import numpy as np
import pandas as pd
import pytest
import soundfile
from reporting.browser import needs_chromium, opened_offline
from scipy.stats import binomtest
from support import RATE, tones

from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.detected import read_detections
from sed.formats.detections import FORMATS, Detected, Detection
from sed.formats.labels import read_labels
from sed.scoring.verdicts import stratified_precision, stratified_sample

FORMULA, TYPED = '=HYPERLINK("x")', '=1+1 "é" </script>'
EVENTS = {
    "site 1/=dawn.wav": [
        Detection(0.5, 1.5, "<script>", 0.9),
        Detection(2.0, 2.5, "<script>", 0.3),
        Detection(3.0, 29.0, FORMULA, 0.5),
    ],
    "=<b>dusk.wav": [Detection(1.0, 2.0, "<script>", 0.1), Detection(4.0, 5.0, "NA", 0.7)],
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """The current folder, with audio/ and found.tsv."""
    monkeypatch.chdir(tmp_path)
    found = []
    for name, events in EVENTS.items():
        (path := tmp_path / "audio" / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(path, tones([(*event[:2], "low") for event in events], 30), RATE)
        found.append(Detected(name, path, 30, RATE / 2, events))
    (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text(found))
    return found


def review(*words):
    run_command(["review", *map(str, words)])


def table(path):
    return pd.read_csv(path, sep="\t", keep_default_na=False)


def spans(kind):
    return sorted(span[:4] for span in kind)


def skewed(rng, count=3000):
    """Most detections are unsure and wrong, and a few are confident and right."""
    confidence = rng.beta(0.6, 5, count)
    confidence[:30] = rng.uniform(0.6, 1, 30)
    right = (rng.random(count) < 0.05 + confidence).astype(float)
    return pd.DataFrame({"event_label": "owl", "confidence": confidence, "right": right})


def test_picks_are_spread_over_classes_and_confidence():
    rng = np.random.default_rng(0)
    others = {"rare": 3, "wren": 200}
    detections = pd.concat(
        [skewed(rng), *(skewed(rng, 200).head(n).assign(event_label=c) for c, n in others.items())],
        ignore_index=True,
    )
    picks = stratified_sample(detections, 60)
    assert picks.index.is_unique and picks["event_label"].is_monotonic_increasing
    assert picks["event_label"].value_counts().to_dict() == {"owl": 29, "wren": 28, "rare": 3}
    assert np.histogram(picks.query("event_label == 'owl'")["confidence"], 5, (0, 1))[0].all()
    assert picks.equals(stratified_sample(detections, 60))
    assert len(stratified_sample(detections, 10**9)) == len(detections)


def test_the_weighted_precision_is_unbiased_and_its_interval_holds():
    one = skewed(np.random.default_rng(0))
    copies = pd.concat([one.assign(event_label=f"{n}") for n in range(200)], ignore_index=True)
    picks = stratified_sample(copies, 200 * 30)
    found = stratified_precision(copies.assign(right=picks["right"]))
    truth = one["right"].mean()
    assert picks["right"].mean() > truth + 0.1
    assert found["precision"].mean() == pytest.approx(truth, abs=0.015)
    assert ((found["low"] <= truth) & (truth <= found["high"])).mean() >= 0.95
    assert (found["high"] - found["low"]).mean() < 0.4


@pytest.mark.parametrize("right", [0, 7, 20])
def test_one_band_has_the_exact_interval_and_an_unheard_band_widens_it(right):
    verdicts = [1.0] * right + [0.0] * (20 - right) + [np.nan] * 30
    band = pd.DataFrame({"event_label": "owl", "confidence": 0.9, "right": verdicts})
    low, high = binomtest(right, 20).proportion_ci()
    figures = ["precision", "low", "high"]
    assert list(stratified_precision(band).loc["owl", figures]) == pytest.approx(
        [right / 20, low, high]
    )
    both = pd.concat([band, band.assign(confidence=0.1, right=np.nan)])
    assert list(stratified_precision(both).loc["owl", figures]) == pytest.approx(
        [right / 20, low / 2, (high + 1) / 2]
    )


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_of_detect_gives_the_same_picks(site, tmp_path, form):
    for one in site:
        path = tmp_path / form / (one.name.removesuffix(".wav") + FORMATS[form].suffix)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(FORMATS[form].text([one]))
    sources = [form]
    if form != "audacity":
        sources.append(f"all{FORMATS[form].suffix}")
        (tmp_path / sources[1]).write_text(FORMATS[form].text(site))
    expected = sorted(
        (name, 11.0, 21.0, label) if label == FORMULA else (name, onset, offset, label)
        for name, events in EVENTS.items()
        for onset, offset, label, _ in events
    )
    for number, source in enumerate(sources):
        review(source, "audio", "--out", out := f"picks{number}.tsv")
        table(out).assign(verdict="reject").to_csv(out, sep="\t", index=False)
        rejected = spans(read_labels(tmp_path / out).rejected)
        assert [(n.split("/audio/")[-1], *rest) for n, *rest in rejected] == expected


def test_the_quick_reader_leaves_faults_to_the_careful_one(tmp_path):
    header = "filename\tonset\toffset\tevent_label\tconfidence\n"
    for row, fault in {
        "a.wav\t2\t1\towl\t0.5": "before the onset",
        "a.wav\t1\t2\t\t0.5": "no label",
        "a.wav\t1\t2\towl\tinf\nb.wav\t1\t2\towl\t0.5": "not a number",
        "7\ta.wav\t1\t2\towl\t0.5": "more cells",
    }.items():
        (tmp_path / "found.tsv").write_text(f"{header}{row}\n")
        with pytest.raises(UserError, match=f"row 2.*{fault}"):
            read_detections(tmp_path / "found.tsv")


@pytest.mark.parametrize("out, column", [("one.tsv", "verdict"), ("one.txt", "Verdict")])
def test_a_second_round_skips_what_is_judged(site, tmp_path, capsys, out, column):
    review("found.tsv", "audio", "--out", out)
    picks = table(out)
    confidence = picks.filter(regex="[Cc]onfidence").iloc[:, 0]
    picks[column] = confidence.map({0.9: "accept", 0.3: "reject", 0.5: "accept", 0.1: "reject"})
    picks.to_csv(out, sep="\t", index=False)
    saved = (tmp_path / out).read_bytes()
    with pytest.raises(UserError, match="exists"):
        review("found.tsv", "audio", "--out", out)
    assert (tmp_path / out).read_bytes() == saved

    review("found.tsv", "audio", "--judged", out, "--out", "two.tsv")
    assert table("two.tsv")["event_label"].tolist() == ["NA"]
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[1:]]
    assert rows[0] == ["<script>", "3", "0.33", "0.01", "to", "0.91", "1/3", "0/1", "0/1", "1/1"]
    assert rows[1][:3] == [FORMULA, "1", "1.00"]

    table("two.tsv").assign(verdict="accept").to_csv("two.tsv", sep="\t", index=False)
    review("found.tsv", "audio", "--judged", out, "--judged", "two.tsv")
    assert len(capsys.readouterr().out.splitlines()) == 4
    assert not (tmp_path / "review.html").exists()

    # Another model's detections there are settled too, but its precision is not known from that.
    later = table("found.tsv")
    later.loc[1:, "offset"] += 0.2  # By chance, the first has the same span.
    later.to_csv("later.tsv", sep="\t", index=False)
    review("later.tsv", "audio", "--judged", out, "--out", "three.tsv")
    assert table("three.tsv")["event_label"].tolist() == ["NA"]
    assert not capsys.readouterr().out


def test_a_class_map_renames_joins_and_drops(site, tmp_path):
    (tmp_path / "map.tsv").write_text("model\tmine\nbark\tdog\nDog\tdog\n")
    rows = [(1, 3, "Bark", 0.2), (2, 4, "Dog", 0.6), (5, 6, "Wind", 0.9)]
    found = Detected(site[0].name, site[0].path, 30, 0, [Detection(*row) for row in rows])
    (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text([found]))
    review("found.tsv", "audio", "--class_map", "map.tsv", "--out", "picks.tsv")
    assert table("picks.tsv").to_numpy().tolist() == [[site[0].name, 1, 4, "dog", 0.6, "", ""]]


def test_mistakes_get_one_line_and_write_nothing(site, tmp_path):
    (tmp_path / "short").mkdir()
    soundfile.write(tmp_path / "short" / "=<b>dusk.wav", np.zeros(RATE), RATE)
    (tmp_path / "other").mkdir()
    soundfile.write(tmp_path / "other" / "noon.wav", np.zeros(RATE), RATE)
    for words, message in [
        ([], "no AUDIO"),
        (["other"], "has no audio for"),
        (["short"], "lasts 1 s"),
        (["audio", "--judged", "found.tsv"], "has no verdicts"),
        (["audio", "--count", 1001], "several rounds"),
        (["audio", "--classes", "cat"], "no class 'cat'"),
    ]:
        with pytest.raises(UserError, match=message):
            review("found.tsv", *words)
    assert not (tmp_path / "review.html").exists()


def test_slowed_clips_reach_ultrasound(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("bat.wav", np.sin(2 * np.pi * 50_000 * np.arange(500_000) / 250_000), 250_000)
    found = Detected("bat.wav", tmp_path, 2, 0, [Detection(1.0, 1.1, "bat", 0.5)])
    (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text([found]))
    review("found.tsv", "bat.wav", "--slow", 10)
    text = (tmp_path / "review.html").read_text().split('id="data">')[1].split("</script>")[0]
    sound = json.loads(text)["items"][0]["sound"].split(",")[1]
    samples, rate = soundfile.read(io.BytesIO(base64.b64decode(sound)))
    assert len(samples) / rate == pytest.approx(4, abs=0.1)
    assert np.abs(np.fft.rfft(samples, rate)).argmax() == 5000


@needs_chromium
def test_the_page_by_keyboard_through_a_reload(site, tmp_path):
    review("found.tsv", "audio")
    with opened_offline(tmp_path / "review.html") as page:
        assert page.inner_text("#class") == "<script>" and page.locator("script").count() == 2
        page.wait_for_function("document.images[0].naturalWidth > 0")
        page.keyboard.press("Space")
        page.wait_for_function("document.querySelector('audio').played.length > 0")

        page.keyboard.type("aa")
        assert page.inner_text("#count") == "2 of 5 judged"
        page.reload()
        assert page.inner_text("#count") == "2 of 5 judged"
        page.keyboard.type("ur")  # The second verdict is taken back.
        page.keyboard.type("lhyper\n")  # Part of a name finds its class.
        assert page.inner_text("#class") == FORMULA
        page.keyboard.type("lnone\n")  # That is no class, so the list stays open.
        page.keyboard.press("Escape")
        page.keyboard.type(f"l{TYPED}\n")
        page.keyboard.type("ax")
        page.reload()
        page.keyboard.press("ArrowLeft")
        assert page.inner_text("#verdict") == f"Relabelled as {TYPED}"
        assert page.locator("#tally tbody tr").first.inner_text().split() == [
            "<script>",
            *"1110",
        ]
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(saved := tmp_path / download.value.suggested_filename)

    cells = table(saved)
    assert cells["verdict"].tolist() == ["accept", "reject", "relabel", "relabel", ""]
    assert not cells.astype(str).map(lambda cell: cell.startswith("=")).any(axis=None)
    review("found.tsv", "audio", "--out", "blank.tsv")
    assert cells.iloc[:, :5].equals(table("blank.tsv").iloc[:, :5])
    labels = read_labels(saved)
    assert set(labels.recordings) == set(EVENTS)
    assert [span.event_label for span in labels.accepted] == ["<script>"]
    assert [span.event_label for span in labels.relabelled] == [FORMULA, TYPED]
    assert ("site 1/=dawn.wav", 11.0, 21.0, FORMULA) in spans(labels.rejected)
