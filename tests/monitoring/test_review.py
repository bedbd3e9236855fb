"""`review`: what it picks, the precision that it gives, and the clips on its page."""

import base64
import io
import json
import shlex

import av
import numpy as np
import pandas as pd
import pytest
import soundfile
from matplotlib.image import imread
from recordings import ffmpeg
from scipy.stats import binomtest
from support import RATE, tones

from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.detections import FORMATS, Detected, Detection
from sed.formats.labels import read_labels
from sed.labels.detections import read_detections
from sed.scoring.verdicts import stratified_precision, stratified_sample

FORMULA = '=HYPERLINK("x")'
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
    return sorted(kind[["filename", "onset", "offset", "event_label"]].itertuples(False, None))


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
        rejected = spans(read_labels(tmp_path / out).verdicts)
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


def test_listeners_combine_in_any_order_and_their_ties_are_heard_again(site, capsys):
    review("found.tsv", "audio", "--out", "picks.tsv")
    picks = table("picks.tsv").sort_values("confidence")
    for name, verdicts in ("a", "aara."), ("b", "arrr."), ("c", ".a..."):
        words = [{"a": "accept", "r": "reject", ".": ""}[letter] for letter in verdicts]
        picks.assign(verdict=words).to_csv(f"{name}.tsv", sep="\t", index=False)

    def picked(names, *options):
        judged = [word for name in names for word in ("--judged", f"{name}.tsv")]
        review(
            "found.tsv", "audio", *judged, *options, "--out", out := f"{names}{len(options)}.tsv"
        )
        return list(table(out)["confidence"]), capsys.readouterr().out

    assert picked("ab") == picked("ba") and picked("ab")[0] == [0.3, 0.7, 0.9]
    assert picked("ab", "--disputed", "true")[0] == [0.3, 0.7]
    left, precision = picked("cab", "--disputed", "true")
    assert left == [0.7] and " 2/2 " in precision


def test_a_class_map_renames_joins_and_drops(site, tmp_path, caplog):
    (tmp_path / "map.tsv").write_text("model\tmine\nbark\tdog\nDog\tdog\nWinds\tgust\n")
    rows = [(1, 3, "Bark", 0.2), (2, 4, "Dog", 0.6), (5, 6, "Wind", 0.9)]
    found = Detected(site[0].name, site[0].path, 30, 0, [Detection(*row) for row in rows])
    (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text([found]))
    review("found.tsv", "audio", "--class_map", "map.tsv", "--out", "picks.tsv")
    assert table("picks.tsv").to_numpy().tolist() == [[site[0].name, 1, 4, "dog", 0.6, "", ""]]
    assert "match no class here: Winds" in caplog.text


def test_mistakes_get_one_line_and_write_nothing(site, tmp_path):
    (tmp_path / "short").mkdir()
    soundfile.write(tmp_path / "short" / "=<b>dusk.wav", np.zeros(RATE), RATE)
    (tmp_path / "other").mkdir()
    soundfile.write(tmp_path / "other" / "noon.wav", np.zeros(RATE), RATE)
    for words, message in [
        ([], "no AUDIO"),
        (["other"], "has no audio for"),
        (["short"], "lasts 1 s"),
        (["short", "--out", "picks.tsv"], "lasts 1 s"),
        (["audio", "--judged", "found.tsv"], "has no verdicts"),
        (["audio", "--count", 1001], "several rounds"),
        (["audio", "--classes", "cat"], "no class 'cat'"),
    ]:
        with pytest.raises(UserError, match=message):
            review("found.tsv", *words)
    assert not (tmp_path / "review.html").exists()


def data_of(page):
    return json.loads(page.read_text().split('id="data">')[1].split("</script>")[0])


def clips_on(page):
    return sorted(data_of(page)["items"], key=lambda item: item["onset"])


def test_the_command_on_the_page_reads_the_detections_as_they_were_read(site, tmp_path, capsys):
    rows = "filename,t0,t1,what\n=<b>dusk.wav,1,2,héron\n"
    (tmp_path / "other.csv").write_text(rows, "cp1252")
    columns = "--columns", "onset=t0", "offset=t1", "label=what"
    review("other.csv", "audio", *columns, "--encoding", "cp1252")
    data = data_of(tmp_path / "review.html")
    saved = "\t".join(data["header"]) + f"\n{data['items'][0]['cells']}\taccept\t\n"
    (tmp_path / "saved.tsv").write_text(saved, "utf-8")
    run_command([*shlex.split(data["command"])[1:], "saved.tsv"])
    assert capsys.readouterr().out.splitlines()[1].split()[:3] == ["héron", "1", "1.00"]


def embedded(url):
    return io.BytesIO(base64.b64decode(url.split(",")[1]))


def played(clip):
    """The seconds and the pitch of a clip, as it sounds."""
    samples, rate = soundfile.read(embedded(clip["sound"]))
    return len(samples) / rate, np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


@pytest.mark.parametrize(
    ("rate", "hertz", "length", "options", "speed"),
    [
        (200, 20, 12, [], 8),
        (16_000, 20, 6, [], 8),
        (8000, 300, 1, [], 1),
        (44_100, 4000, 0.03, [], 1),
        (384_000, 60_000, 0.002, [], 1 / 16),
        (250_000, 50_000, 0.1, ["--slow", 10], 1 / 10),
    ],
)
def test_picture_and_playback_suit_the_sound(tmp_path, rate, hertz, length, options, speed):
    onset, times = length + 0.2, np.arange(round((3 * length + 0.4) * rate)) / rate
    call = np.sin(2 * np.pi * hertz * times) * ((times >= onset) & (times < onset + length))
    noise = np.random.default_rng(0).normal(0, 0.01, len(times))
    soundfile.write(audio := tmp_path / "a.wav", 0.3 * call + noise, rate)
    found = Detected("a.wav", audio, 0, 0, [Detection(onset, onset + length, "call", 0.5)])
    (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text([found]))
    review(tmp_path / "found.tsv", "--out", tmp_path / "page.html", audio, *options)
    (item,) = clips_on(tmp_path / "page.html")
    clip = item["clips"][0]
    shown = clip["stop"] - clip["start"]
    assert played(clip) == pytest.approx((shown / speed, hertz * speed), rel=0.03)
    assert "whole" not in item and length / shown > 0.19

    darkness = 255 - imread(embedded(clip["image"]), "jpeg").mean(axis=2)[::-1]
    texts, heights = zip(*clip["frequencies"], strict=True)
    ticks = [float(text.replace(" kHz", "e3").removesuffix(" Hz")) for text in texts]
    height = darkness.mean(axis=1).argmax() / len(darkness)
    assert 0.08 < height < 0.9 and np.interp(height, heights, ticks) == pytest.approx(
        hertz, rel=0.2
    )
    row = darkness[round(height * len(darkness))]
    assert (row > 0.85 * row.max()).mean() == pytest.approx(length / shown, abs=0.06)


def test_bare_aac_is_decoded_once_for_all_of_its_clips(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times = np.arange(40 * 8000) / 8000
    soundfile.write("a.wav", 0.3 * np.sin(2 * np.pi * (300 + times // 2 * 100) * times), 8000)
    ffmpeg("-i", "a.wav", "a.aac")
    opened, really_open = [], av.open
    monkeypatch.setattr(av, "open", lambda *a, **k: opened.append(a) or really_open(*a, **k))
    onsets = [0.9, 2.7, 2.9, *np.arange(8.9, 39, 2).round(1).tolist()]
    for name in "a.wav", "a.aac":
        found = Detected(name, tmp_path, 0, 0, [Detection(t, t + 0.2, "x", 0.5) for t in onsets])
        (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text([found]))
        review("found.tsv", name, "--out", f"{name}.html")
        pitches = [played(item["clips"][0])[1] for item in clips_on(tmp_path / f"{name}.html")]
        assert pitches == pytest.approx([300 + t // 2 * 100 for t in onsets], abs=5)
    assert len(opened) <= 2  # For its format, and for its samples.


def test_another_channel_is_another_page(site):
    review("found.tsv", "audio", "--count", 1)
    review("found.tsv", "audio", "--count", 1)
    with pytest.raises(UserError, match="exists"):
        review("found.tsv", "audio", "--count", 1, "--channel", 1)


def test_the_speed_follows_a_train_of_pulses_and_not_a_mains_hum(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    times, noise = np.arange(2 * 192_000) / 192_000, np.random.default_rng(0).normal(size=384_000)
    hum = 0.05 * noise + 0.02 * np.sin(2 * np.pi * 50 * times)
    soundfile.write("rain.wav", hum, 192_000)
    pulses = 0.5 * np.sin(2 * np.pi * 64_000 * times) * (times % 0.1 < 0.005)
    soundfile.write("bat.wav", hum + pulses, 192_000)
    found = [Detected(f"{x}.wav", tmp_path, 0, 0, [Detection(0, 2, x, 1)]) for x in ("bat", "rain")]
    (tmp_path / "found.tsv").write_text(FORMATS["tsv"].text(found))
    review("found.tsv", ".")
    rain, bat = clips_on(tmp_path / "review.html")
    assert [item["clips"][0]["speed"] for item in (bat, rain)] == [1 / 16, 1]
    assert bat["whole"] == 2 and bat["offset"] - bat["onset"] == 10 / 16
