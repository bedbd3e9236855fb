import json
from pathlib import Path

import numpy as np
import pytest
from preparation.label_writers import WRITERS, pick, save, table
from preparation.partial_writers import CLASSES as FEW
from preparation.partial_writers import PARTIAL_WRITERS, SECONDS, cells

from sed.annotations import known_ranges
from sed.formats.datadir import read_data_folder, write_data_folder
from sed.formats.detections import FORMATS, Detected, Detection
from sed.labels.loader import load_annotations
from sed.preparation.build import listed_sets
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import Sources

CLASSES = "owl", "Grünfink", "Dog, barking", "Speaker 1", "start", "鳥/song"
HEADER = "filename", "onset", "offset", "event_label"


def random_events(rng, classes=CLASSES):
    times = np.sort(rng.choice(np.arange(1, 10_000, 7), 2 * rng.integers(1, 6), replace=False))
    return [(a / 1000, b / 1000, pick(rng, *classes)) for a, b in times.reshape(-1, 2).tolist()]


def sets_of(audio):
    """As stage 0 writes them and later stages read them, but with nothing held out."""
    sets = listed_sets(read_recordings(Sources(train=(audio,))), audio.parent / "data").values()
    for one in sets:
        write_data_folder(one)
    return [read_data_folder(one.path) for one in sets]


@pytest.fixture
def event_f1(sed, capsys):
    """With a collar that only the same times pass."""

    def score(ref, events):
        capsys.readouterr()
        exact = "--collar", 1e-5, "--offset_fraction", 0
        sed("score", "--ref", ref, "--events", events, "--json", *exact)
        return json.loads(capsys.readouterr().out)["event_f1"]

    return score


@pytest.mark.parametrize("seed", range(2))
def test_events_in_every_format_come_back_through_new_and_score(seed, tmp_path, clip, event_f1):
    rng, audio, written = np.random.default_rng(seed), tmp_path / "audio", []
    for kind in WRITERS:
        for take in f"{kind} 1", f"é.{kind}2":
            clip(audio / f"{take}.wav", seconds=10, rate=1000)
            events = random_events(rng)
            file = save(rng, kind, audio, take, events)
            rows = [(f"{take}.wav", *event) for event in events]
            written += rows
            if take.endswith("1"):
                (tmp_path / "own.tsv").write_text(table(rng, [HEADER, *rows]), encoding="utf-8")
                assert event_f1(file, tmp_path / "own.tsv") == 1, file
    (tmp_path / "all.tsv").write_text(table(rng, [HEADER, *written]), encoding="utf-8")
    assert event_f1(tmp_path / "all.tsv", audio) == 1
    sets = sets_of(audio)
    assert sorted(row for one in sets for row in one.events.itertuples(False)) == sorted(written)


@pytest.mark.parametrize("seed", range(2))
def test_labels_that_say_only_part_come_back_from_every_kind_of_file(seed, tmp_path, clip):
    rng, present, known = np.random.default_rng(seed), {}, set()
    for write in PARTIAL_WRITERS:
        for take in f"{write.__name__} 1", f"é.{write.__name__}2":
            audio = clip(tmp_path / "audio" / take / f"{take}.wav", SECONDS, rate=1000)
            file, events, ranges = write(rng, audio)
            labels = load_annotations([file])
            durations = dict.fromkeys(labels.recordings, SECONDS)
            found, annotated = labels.events, labels.annotated(durations, FEW)
            name = f"{take}/{take}.wav"
            assert cells(found.assign(filename=name)) == cells(events, name), file
            ranges_read = known_ranges(annotated, durations, FEW).table().assign(filename=name)
            assert cells(ranges_read) == cells(ranges, name), file
            present |= cells(events, name)
            known |= cells(ranges, name).keys()
    sets = sets_of(tmp_path / "audio")
    assert {key: one for own in sets for key, one in cells(own.events).items()} == present
    ranges = (known_ranges(one.annotated, one.durations, FEW).table() for one in sets)
    assert set().union(*map(cells, ranges)) == known


@pytest.mark.parametrize("kind", FORMATS)
def test_what_detect_writes_scores_one_against_itself(kind, tmp_path, event_f1):
    rng, classes = np.random.default_rng(0), (*CLASSES, "=1+1", 'say "hi"', "7")
    results = []
    for name in "a.wav", "site 1/b.flac", "site 2/b.flac", "=c.wav":
        events = [
            Detection(*event, round(rng.random(), 3)) for event in random_events(rng, classes)
        ]
        results.append(Detected(name, tmp_path / "audio" / name, 10.0, 8000.0, events))
    form, truth = FORMATS[kind], tmp_path / "truth.tsv"
    rows = [(one.name, *event[:3]) for one in results for event in one.events]
    truth.write_text(table(rng, [HEADER, *rows]), encoding="utf-8")
    outputs = [tmp_path / "out"]
    for one in results:
        file = tmp_path / "out" / f"{Path(one.name).with_suffix('')}{form.suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(form.text([one]), encoding="utf-8")
    if kind != "audacity":  # A track is of one recording.
        outputs.append(tmp_path / f"out{form.suffix}")
        outputs[1].write_text(form.text(results), encoding="utf-8")
    for out in outputs:
        assert (event_f1(out, out), event_f1(truth, out), event_f1(out, truth)) == (1, 1, 1)
    assert event_f1(file, file) == 1
