import numpy as np
import pytest
import soundfile
from scipy.signal import welch

from sed.errors import UserError
from sed.formats.labels import read_labels
from sed.preparation.mixing import MixSettings, mix_folder

RATE = 8000


@pytest.fixture
def mix(tmp_path, sed):
    for name, hertz in ("low hum", 300), ("whistle", 2000):
        tone = 0.5 * np.sin(2 * np.pi * hertz * np.arange(RATE // 2) / RATE)
        (tmp_path / "sounds" / name).mkdir(parents=True)
        soundfile.write(tmp_path / "sounds" / name / "a.wav", np.pad(tone, RATE), RATE)

    def run(*options, out="out", seconds=2):
        shape = "--clips", 8, "--seconds", seconds, "--sample_rate", RATE
        sed("mix", "--sounds", tmp_path / "sounds", "--out", tmp_path / out, *shape, *options)
        return read_labels(tmp_path / out / "events.tsv")

    return run


def test_labels_say_where_what_and_how_loud(mix, clip, tmp_path):
    beds = clip(tmp_path / "beds/short.wav", seconds=1, rate=RATE).parent
    labels = mix("--backgrounds", beds, "--max_events", 1, "--min_snr", 20, "--max_snr", 20)
    assert len(labels.events) == 8
    for name, onset, offset, label in labels.events.itertuples(index=False):
        samples = soundfile.read(tmp_path / "out" / name)[0]
        inside = np.arange(round(onset * RATE), round(offset * RATE))
        assert offset - onset == pytest.approx(0.5, abs=0.01)
        assert samples[inside].std() / np.delete(samples, inside).std() == pytest.approx(
            10, rel=0.05
        )
        hertz = np.abs(np.fft.rfft(samples[inside], RATE)).argmax()
        assert hertz == {"low hum": 300, "whistle": 2000}[label]


def test_a_seed_repeats_and_event_free_clips_are_listed(mix):
    options = "--min_events", 0, "--max_events", 1, "--semitones", 3
    first, again = mix(*options, out="a"), mix(*options, out="b")
    assert first.events.equals(again.events)
    assert len(first.events) < len(first.recordings) == 8
    assert (first.events["offset"] - first.events["onset"]).std() > 0.01


def test_sounds_longer_than_a_clip_are_cut(mix):
    assert mix("--semitones", 2, seconds=0.25).events["offset"].max() <= 0.25


def test_nothing_is_overwritten(mix, tmp_path, caplog):
    mix()
    mix()
    assert "up to date" in caplog.text
    with pytest.raises(UserError, match="--force true"):
        mix("--seed", 1)
    mix("--seed", 1, "--force", "true")
    assert (tmp_path / "out.backup1/mix0_000000.wav").exists()
    with pytest.raises(UserError, match="overlaps"):
        mix("--force", "true", out="sounds")


@pytest.mark.parametrize("option", [("--min_events", 9), ("--seconds", "inf"), ("--clips", 10**9)])
def test_impossible_settings_are_refused(sed, tmp_path, option):
    with pytest.raises(UserError, match=f"{option[0]} must be"):
        sed("mix", "--sounds", tmp_path, "--out", tmp_path / "out", *option)


def test_a_damaged_clip_is_mixed_again_and_corrected_labels_stay(mix, tmp_path):
    mix()
    clip, labels = tmp_path / "out/mix0_000003.wav", tmp_path / "out/events.tsv"
    content = clip.read_bytes()
    clip.write_bytes(content[:999])
    labels.write_text(corrected := labels.read_text().replace("whistle", "flute"))
    mix()
    assert (clip.read_bytes(), labels.read_text()) == (content, corrected)


@pytest.mark.parametrize("name", ["noise", "-owl", "Background"])
def test_a_folder_of_negatives_is_no_class(name, tmp_path, clip, sed):
    for folder in "owl", name:
        clip(tmp_path / "sounds" / folder / "a.wav")
    with pytest.raises(UserError, match=f"{name}: .*--backgrounds"):
        sed("new", tmp_path / "recipe", "--train", tmp_path / "sounds")


@pytest.mark.parametrize(
    ("word", "classes"), [("backgrounds", {"owl"}), ("classes", {"owl", "noise"})]
)
def test_the_user_says_what_such_a_folder_is(word, classes, tmp_path, clip, sed):
    for folder in "owl", "noise":
        clip(tmp_path / "sounds" / folder / "a.wav")
    words = "--clips", 6, "--seconds", 3, "--sample_rate", 2000, "--negatives", word
    sed("mix", "--sounds", tmp_path / "sounds", "--out", tmp_path / "out", *words)
    assert read_labels(tmp_path / "out/events.tsv").classes() == classes


def band_level(samples, low, high):
    hertz, power = welch(samples, RATE, nperseg=128)
    return 10 * np.log10(power[(low < hertz) & (hertz < high)].mean())


def mixed_from(sound, tmp_path, sed, *options):
    """The clips with one event each, as the samples in it and those before or after."""
    (tmp_path / "sounds/it").mkdir(parents=True, exist_ok=True)
    soundfile.write(tmp_path / "sounds/it/a.wav", sound, RATE)
    shape = "--clips", 10, "--seconds", 3, "--sample_rate", RATE, "--max_events", 1
    out = tmp_path / f"out{len(options)}"
    sed("mix", "--sounds", tmp_path / "sounds", "--out", out, *shape, *options)
    for name, onset, offset, _ in read_labels(out / "events.tsv").events.itertuples(index=False):
        samples, span = soundfile.read(out / name)[0], slice(int(onset * RATE), int(offset * RATE))
        yield samples[span], np.delete(samples, span)


def test_a_cut_outs_noise_floor_does_not_come_with_it(tmp_path, sed):
    times = np.arange(RATE // 4) / RATE
    call = np.sin(2 * np.pi * (2500 + 2000 * times) * times) * np.hanning(len(times))
    cut_out = np.pad(0.2 * call, RATE // 8) + np.random.default_rng(0).normal(0, 0.02, RATE // 2)
    for options, clean in ((), True), (("--denoise", "false"), False):
        clips = list(mixed_from(cut_out, tmp_path, sed, "--min_snr", 20, *options))
        steps = [band_level(a, 1000, 2000) - band_level(b, 1000, 2000) for a, b in clips]
        assert (np.median(steps) < 1) == clean
        assert (max(len(inside) for inside, _ in clips) < 0.3 * RATE) == clean
        assert min(band_level(a, 2500, 3500) - band_level(b, 2500, 3500) for a, b in clips) > 10


def test_a_class_of_steady_noise_stays_whole(tmp_path, sed):
    hiss = np.random.default_rng(0).normal(0, 0.1, RATE // 2)
    for inside, outside in mixed_from(hiss, tmp_path, sed, "--min_snr", 20):
        assert len(inside) == pytest.approx(len(hiss), rel=0.02)
        assert inside.std() > 7 * outside.std()


def test_repeats_are_events_of_their_own(mix):
    events = mix("--max_events", 1, "--max_repeats", 4, seconds=8).events
    assert {1} < set(events.groupby("filename").size()) <= {1, 2, 3, 4}
    assert (events.groupby("filename")["onset"].diff().dropna() > 0.54).all()


def test_unlabelled_audio_is_a_background_only_where_it_lacks_the_sounds(mix, tmp_path):
    times, noise = np.arange(2 * RATE) / RATE, np.random.default_rng(0).normal(0, 0.01, 2 * RATE)
    for hertz in 2000, 3000:
        beep = 0.3 * np.sin(2 * np.pi * hertz * times) * (abs(times - 1) < 0.25)
        soundfile.write(tmp_path / f"{hertz}.wav", noise + beep, RATE)
    settings = MixSettings(12, 2, RATE, min_events=0, max_events=0)
    unlabelled = list(tmp_path.glob("*.wav"))
    mix_folder(tmp_path / "sounds", None, tmp_path / "out", settings, unlabelled=unlabelled)
    clips = [soundfile.read(path)[0] for path in (tmp_path / "out").glob("*.wav")]
    rises = {
        hertz: max(band_level(c, hertz - 70, hertz + 70) - band_level(c, 2300, 2700) for c in clips)
        for hertz in (2000, 3000)
    }
    assert rises[2000] < 10 < 20 < rises[3000]
