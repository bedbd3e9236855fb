import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from sed.errors import UserError
from sed.events import event_table
from sed.formats.datadir import read_data_folder
from sed.preparation.build import build_sets
from sed.preparation.corpus import Corpus, Subset
from sed.preparation.mix_record import mixing_notes
from sed.preparation.saving import prepare

SHARES = {"test": 0.15, "dev": 0.1}


@pytest.fixture
def audio(tmp_path):
    return tmp_path / "audio"


@pytest.fixture
def split(audio, tmp_path, sed):
    """Stage 0 on all the audio; returns each recording's set."""

    def run(shares=SHARES, **options):
        files = {str(path.relative_to(audio)): path for path in sorted(audio.rglob("*.[wfm]*"))}
        files.pop("mix.json", None)
        events = event_table((name, 0.5, 1.0, "dog") for name in files)
        data = tmp_path / "data"
        prepare(Corpus({"train": Subset(files, events, hold_out=shares)}, **options), data)
        sed("check", data)
        sets = {name: read_data_folder(data / name) for name in ("train", "dev", "test")}
        return {clip: name for name, folder in sets.items() for clip in folder.audio}

    return run


def test_dev_grows_where_its_recordings_have_few_of_the_events(audio, clip, tmp_path):
    files = {f"{n}.wav": clip(audio / f"{n}.wav") for n in range(10)}

    def dev(busy):
        rows = [(name, n / 50, n / 50 + 0.01, "dog") for name in files for n in range(40)]
        rows = [row for row in rows if row[0] in busy or row[1] == 0]
        corpus = Corpus({"train": Subset(files, event_table(rows), hold_out={"dev": 0.1})})
        return set(build_sets(corpus, tmp_path / "data")["dev"].audio)

    first = dev(files)
    assert len(first) == 1 and len(dev(files.keys() - first)) == 2


@pytest.mark.parametrize("suffix", ["mp3", "flac"])
def test_encoded_copies_stay_on_one_side(split, audio, clip, suffix):
    for n in range(14):
        path = clip(audio / f"{n}.wav", rate=16000, hertz=500)
        soundfile.write(path.with_suffix(f".{suffix}"), *soundfile.read(path))
    homes = split()
    assert len(homes) == 28
    assert all(homes[f"{n}.wav"] == homes[f"{n}.{suffix}"] for n in range(14))


@pytest.mark.parametrize(("clips", "copied", "copies"), [(12, 1, 20), (6, 6, 7)])
def test_any_number_of_copies_stays_on_one_side(split, audio, clip, clips, copied, copies):
    paths = [clip(audio / f"{n}-.wav") for n in range(clips)]
    for path in paths[:copied]:
        for n in range(copies):
            shutil.copy(path, path.with_stem(f"{path.stem}{n}"))
    homes = split()
    assert len(homes) == clips + copied * copies
    assert len({(name.split("-")[0], home) for name, home in homes.items()}) == clips


@pytest.mark.parametrize("record", ["kept", "absent", "damaged"])
def test_added_recordings_move_no_old_one(split, audio, clip, tmp_path, record):
    before = {}
    for count in 7, 12, 25, 40:
        for n in range(len(before), count):
            clip(audio / f"{n}.wav")
        homes = split()
        assert homes.items() >= before.items()
        before = homes
        if record != "kept":
            (tmp_path / "data/split.json").unlink()
        if record == "damaged":
            (tmp_path / "data/split.json").write_text("{")
    assert [list(homes.values()).count(name) for name in SHARES] == [6, 4]
    split()
    assert list(split({"test": 0.3, "dev": 0.1}).values()).count("test") == 12


def test_a_recording_keeps_its_set_when_renamed_edited_copied_or_away(split, audio, clip):
    for n in range(20):
        clip(audio / f"{n}.wav")
    before = split()
    edited, away, copied = (name for name, home in before.items() if home == "test")
    clip(audio / edited, hertz=300)
    parked = (audio / away).rename(audio.parent / "parked")
    shutil.copy(audio / copied, audio / "copy.wav")
    assert split() == {name: home for name, home in before.items() if name != away}
    parked.rename(audio / away)
    (audio / "copy.wav").unlink()
    for name in before:
        (audio / name).rename(audio / f"new{name}")
    assert split() == {f"new{name}": home for name, home in before.items()}


def test_origins_that_an_earlier_split_divides_are_named(split, audio, clip, tmp_path, caplog):
    for n in range(20):
        clip(audio / f"{n % 2}/{n}.wav")
    before = split()
    with pytest.raises(UserError, match=r"divides 0, 1 .* to split anew"):
        split(origin=lambda name: name[0])
    (tmp_path / "data/split.json").unlink()
    assert split(origin=lambda name: name[0]) == before
    assert "divides 0, 1" in caplog.text


@pytest.mark.parametrize(("sounds", "options"), [(3, ()), (1, ()), (3, ("--hold_out", "false"))])
def test_mixed_sets_share_no_sound_or_say_so(split, audio, sed, tmp_path, sounds, options):
    (tmp_path / "sounds/dog").mkdir(parents=True)
    for n in range(sounds):
        tone = np.sin(2 * np.pi * 300 * (n + 1) * np.arange(1600) / 8000)
        soundfile.write(tmp_path / f"sounds/dog/{n}.wav", tone / 2, 8000)
    shape = "--clips", 20, "--seconds", 2, "--sample_rate", 8000, "--max_events", 1
    sed("mix", "--sounds", tmp_path / "sounds", "--out", audio, *shape, *options)
    pitches = {"train": set(), "dev": set(), "test": set()}
    for name, home in split().items():
        spectrum = np.abs(np.fft.rfft(soundfile.read(audio / name)[0]))
        pitches[home].add(round((spectrum[300:].argmax() + 300) / 600))
    apart = sounds == 3 and not options
    assert (sum(map(len, pitches.values())) == len(set().union(*pitches.values()))) == apart
    test = read_data_folder(tmp_path / "data/test")
    assert "met no real recording" in mixing_notes(test)[0]
    assert (len(mixing_notes(test)) == 1) == apart
    (audio / "mix.json").write_text(json.dumps({"clips": 20, "inputs": "0123456789abcdef"}))
    assert "3 of 3 recordings" in mixing_notes(test)[1]


def test_labelled_audio_without_sound_is_named(split, audio, clip, sed, tmp_path, caplog):
    for n in range(4):
        clip(audio / f"{n}.wav")
    soundfile.write(audio / "flat.wav", np.full(4000, 0.5), 2000)
    soundfile.write(audio / "ramp.wav", np.linspace(-1, 1, 4000), 2000)
    for stage in split, lambda: sed("dump", "--datadir", tmp_path / "data", "--dumpdir", tmp_path):
        caplog.clear()
        stage()
        named = " ".join(line for line in caplog.messages if "hold no sound" in line)
        assert named.count(".wav") == 2
        assert "flat.wav" in named and "ramp.wav" in named


def test_audio_replaced_under_the_same_size_and_time_is_noticed(clip, audio, tmp_path):
    paths = [clip(audio / f"{n}.wav") for n in range(3)]
    train = Subset({"a": paths[0], "b": paths[1]}, tags={"a": ["dog"], "b": ["dog"]})
    corpus = Corpus({"train": train, "test": replace(train, audio={"a": paths[2]}, tags=None)})
    prepare(corpus, tmp_path / "data")
    (tmp_path / "data/train/.notes").write_text("mine")
    status = paths[0].stat()
    paths[0].write_bytes(paths[2].read_bytes())
    os.utime(paths[0], ns=(status.st_atime_ns, status.st_mtime_ns))
    prepare(corpus, tmp_path / "data")
    assert list(read_data_folder(tmp_path / "data/train").audio) == ["b"]
    assert (tmp_path / "data/train/.notes").read_text() == "mine"
