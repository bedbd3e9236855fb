"""`search`, on generated calls among decoys."""

import numpy as np
import pandas as pd
import pytest
import soundfile
from support import ROOT

import sed
from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.audio import AudioInfo
from sed.runtime.detector import Piece
from sed.runtime.outputs import Outputs
from sed.runtime.ranking import best_places

RATE, SECONDS, LENGTH = 8000, 5, 0.2
PITCHES = {"low": 500, "high": 1500, "decoy": 1000}


@pytest.fixture(autouse=True)
def no_weights(tmp_path, monkeypatch):
    monkeypatch.setenv("SED_OFFLINE", "1")
    monkeypatch.setenv("SED_WEIGHTS", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def write_recordings(folder, count, seed, speed=1):
    """Each has one call of every pitch. `speed` plays the same samples faster."""
    random, times, rows = np.random.default_rng(seed), np.arange(RATE * LENGTH) / RATE, []
    folder.mkdir()
    for name in (f"{folder.name}{number}.wav" for number in range(count)):
        samples = 0.01 * random.standard_normal(RATE * SECONDS)
        onsets = random.permutation([0.5, 2, 3.5]) + random.uniform(0, 0.8, 3).round(2)
        for onset, (label, pitch) in zip(onsets, PITCHES.items(), strict=True):
            call = random.uniform(0.05, 0.3) * np.sin(2 * np.pi * pitch * times * (1 + times))
            samples[round(onset * RATE) :][: len(call)] += call
            rows.append((name, onset / speed, (onset + LENGTH) / speed, label))
        soundfile.write(folder / name, samples, round(RATE * speed))
    return pd.DataFrame(rows, columns=["filename", "onset", "offset", "event_label"])


def marked(home, speed=1):
    examples = write_recordings(home / "examples", 3, 0, speed).query("event_label != 'decoy'")
    examples.to_csv(home / "examples/events.tsv", sep="\t", index=False)
    return write_recordings(home / "archive", 8, 1, speed)


def search(*words):
    run_command(["search", "examples", "archive", "--out", "found.tsv", *map(str, words)])
    return pd.read_csv("found.tsv", sep="\t")


def with_truth(found, truth):
    """The column `truth` has what sounds in the middle of each place."""
    pairs = found.reset_index().merge(truth, on="filename", suffixes=("", "_true"))
    inside = ((pairs.onset + pairs.offset) / 2).between(pairs.onset_true, pairs.offset_true)
    return found.assign(truth=pairs[inside].set_index("index").event_label_true)


@pytest.mark.parametrize("speed", [1, 32, 1 / 32])
def test_the_spectrogram_alone_finds_calls_of_any_scale(tmp_path, caplog, speed):
    truth = marked(tmp_path, speed)
    found = with_truth(search("--count", 8), truth)
    assert len(found) == 16
    assert (found.truth == found.event_label).all()
    assert found.groupby("event_label").filename.nunique().tolist() == [8, 8]
    assert "spectrogram alone" in caplog.text


@pytest.mark.parametrize("seed", [1, 2], ids=["their own recordings", "other recordings"])
def test_a_model_from_cut_outs_finds_the_calls(tmp_path, monkeypatch, seed):
    if not (weights := ROOT.parent / "shared/weights").is_dir():
        pytest.skip(f"mn04 is not in {weights}")
    monkeypatch.setenv("SED_WEIGHTS", str(weights))
    truth = write_recordings(tmp_path / "archive", 5, 1)
    origins = write_recordings(tmp_path / "origin", 5, seed).query("event_label == 'low'")
    (folder := tmp_path / "examples/low").mkdir(parents=True)
    for name, onset, offset, _ in origins.itertuples(index=False):
        cut = soundfile.read(f"origin/{name}")[0][round(onset * RATE) : round(offset * RATE)]
        soundfile.write(folder / name, cut / np.abs(cut).max(), RATE)
    places = search("--count", 5, "--model_out", "model")
    assert with_truth(places, truth).truth.tolist() == ["low"] * 5
    detected = with_truth(sed.load("model", backend="onnx").detect("archive"), truth)
    assert detected.query("truth == 'low'").filename.nunique() == 5
    assert (detected.offset - detected.onset).sum() < 10 * LENGTH
    with pytest.raises(UserError, match="take another --model_out"):
        search("--model_out", "model")


def test_verdicts_from_review_push_down_a_decoy_and_add_a_class(tmp_path):
    truth = marked(tmp_path)
    before = with_truth(search("--count", 30), truth)
    run_command(["review", "found.tsv", "archive", "--out", "picks.tsv"])
    picks = with_truth(pd.read_csv("picks.tsv", sep="\t"), truth)
    decoys = picks.query("truth == 'decoy' and event_label == 'high'").drop(columns="truth")

    def mean_of_decoys(found):
        return found.query("truth == 'decoy' and event_label == 'high'").confidence.mean()

    decoys.assign(verdict="reject").to_csv("rejected.tsv", sep="\t", index=False)
    after = with_truth(search("--count", 100, "--labels", "rejected.tsv"), truth)
    assert mean_of_decoys(after) < 0.8 * mean_of_decoys(before)
    relabelled = decoys.head(3).assign(verdict="relabel", new_label="decoy")
    relabelled.to_csv("relabelled.tsv", sep="\t", index=False)
    found = with_truth(search("--count", 8, "--labels", "relabelled.tsv"), truth)
    assert found.query("event_label == 'decoy'").truth.tolist() == ["decoy"] * 8


def test_bad_input_gets_a_line_and_loses_nothing(tmp_path):
    marked(tmp_path)
    (tmp_path / "found.tsv").write_text("my notes")
    with pytest.raises(UserError, match=r"found\.tsv exists"):
        search()
    (tmp_path / "found.tsv").unlink()
    (tmp_path / "archive/broken.wav").write_text("no audio")
    with pytest.raises(UserError, match=r"broken\.wav"):
        search("--count", 3)
    assert len(pd.read_csv("found.tsv", sep="\t")) == 6
    (tmp_path / "examples/events.tsv").unlink()
    with pytest.raises(UserError, match="has no examples"):
        search()


def test_the_best_places_are_those_of_a_plain_search_of_whole_recordings():
    random, reaches = np.random.default_rng(0), [1, 4]
    scores = {f"{n}.wav": random.random((count, 2)) for n, count in enumerate([40000, 1, 900, 900])}
    pieces, expected = [], {0: [], 1: []}
    for name, frames in scores.items():
        for first in range(0, len(frames), 100):
            info = AudioInfo(len(frames), 1) if first + 100 >= len(frames) else None
            pieces.append(Piece(name, Outputs(frames[first : first + 100], None, []), info))
        for column, reach in enumerate(reaches):
            padded = pd.Series(np.pad(frames[:, column], reach // 2, "edge"))
            smooth = padded.rolling(reach // 2 * 2 + 1).mean().dropna()
            peaks = smooth[smooth == smooth.rolling(2 * reach + 1, 1, center=True).max()]
            expected[column] += peaks.tolist()
    for count in 20, 100_000:
        found = best_places(pieces, 2.0 * np.array(reaches), 1.0, count)
        places = np.vstack([own for own, _ in found.values()])
        for column, peaks in expected.items():
            assert np.allclose(np.sort(places[places[:, 2] == column, 3]), sorted(peaks)[-count:])
