import io
import json
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from safetensors.numpy import load_file
from support import DIFFSED, RATE, export, tones, train

import sed
from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.detections import Detected, Detection, as_table
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import Sources
from sed.runtime.model_card import MODEL_WEIGHTS
from sed.runtime.windows import Window

EVENTS = [(0.5, 1.5, "low"), (1.0, 2.0, "high hum")]


def assert_found(found, expected):
    assert list(found["event_label"]) == [label for *_, label in expected]
    np.testing.assert_allclose(
        found[["onset", "offset"]], [event[:2] for event in expected], atol=0.17
    )


@pytest.fixture
def recordings(tmp_path):
    folder = tmp_path / "field trip"
    (folder / "day 2").mkdir(parents=True)
    for name in "a.wav", "day 2/é.flac":
        soundfile.write(folder / name, tones(EVENTS, 3), RATE)
    return folder


def detect(model, *arguments):
    run_command(["detect", "--model", str(model), *map(str, arguments)])


@pytest.mark.parametrize(
    ("suffix", "rate", "channels"),
    [("wav", 192000, 1), ("flac", 44100, 2), ("ogg", 16000, 1), ("mp3", 48000, 2)],
)
def test_a_moved_model_finds_events_in_any_file_or_samples(
    tone_model, tmp_path, suffix, rate, channels
):
    detector = sed.load(shutil.copytree(tone_model, tmp_path / "elsewhere"))
    samples = np.tile(tones(EVENTS, 3, rate), (channels, 1))
    soundfile.write(tmp_path / f"a.{suffix}", samples.T, rate)
    assert_found(detector.detect(tmp_path / f"a.{suffix}"), EVENTS)
    assert_found(detector.detect(samples, sample_rate=rate), EVENTS)
    assert_found(detector.detect((samples.T * 32767).astype(np.int16), sample_rate=rate), EVENTS)


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (np.ones(RATE, np.int64), "no full scale"),
        ((np.ones(RATE), RATE), "an array of samples"),
        (["absent.wav"], "no such audio file"),
        (np.full(RATE, np.nan), "NaN"),
        (np.zeros(0), "empty"),
    ],
)
def test_what_is_not_audio_is_refused(tone_model, audio, message):
    with pytest.raises(UserError, match=message):
        sed.load(tone_model).detect(audio, sample_rate=RATE)


def test_short_audio_works_and_an_event_across_windows_is_one(tone_model):
    detector = sed.load(tone_model)
    assert (
        detector.detect(tones([(0, 0.2, "low")], 0.2), sample_rate=RATE, threshold=0)["offset"]
        == 0.2
    ).all()
    events = [(1.5, 3, "high hum"), (6, 14, "low"), (33.8, 35, "high hum")]
    found = detector.detect(tones(events, 35), sample_rate=RATE)
    assert_found(found[found["offset"] - found["onset"] > 0.5], events)


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_embeddings_are_what_the_head_scores(tone_model, recordings, backend):
    detector, weights = sed.load(tone_model, backend=backend), load_file(tone_model / MODEL_WEIGHTS)
    weight, bias = (weights[f"frame_head.classify.{name}"] for name in ("weight", "bias"))
    for audio in (recordings,), ([recordings / "a.wav"],), (tones(EVENTS, 7.01), RATE):
        vectors, scores = detector.embed(*audio), detector.scores(*audio)
        assert list(vectors) == ["filename", "onset", "offset", *range(32)]
        assert vectors.iloc[:, :3].equals(scores.iloc[:, :3])
        logits = vectors.iloc[:, 3:].to_numpy() @ weight.T + bias
        np.testing.assert_allclose(1 / (1 + np.exp(-logits)), scores.iloc[:, 3:], atol=1e-4)
    assert detector.embed([]).empty


def test_a_stricter_threshold_leaves_other_classes_alone(tone_model, recordings, capsys):
    tables = []
    for options in [], ["--threshold", "high hum=1"]:
        detect(tone_model, *options, recordings)
        tables.append(pd.read_csv(io.StringIO(capsys.readouterr().out), sep="\t"))
    assert list(tables[0]) == ["filename", "onset", "offset", "event_label", "confidence"]
    assert list(tables[0]["filename"]) == 2 * ["a.wav"] + 2 * ["day 2/é.flac"]
    pd.testing.assert_frame_equal(
        tables[1], tables[0][tables[0]["event_label"] == "low"].reset_index(drop=True)
    )
    with pytest.raises(UserError, match=r"the classes are \['low', 'high hum'\]"):
        detect(tone_model, "--threshold", "hum=1", recordings)


def test_a_models_scores_are_kept_while_only_its_thresholds_change(
    tone_model, recordings, tmp_path, capsys, caplog
):
    caplog.set_level("INFO", "sed")
    model = shutil.copytree(tone_model, tmp_path / "model")
    card = json.loads((model / "model.json").read_text())

    def run(*options):
        caplog.clear()
        (model / "model.json").write_text(json.dumps(card))
        detect(model, recordings, *options)
        return capsys.readouterr().out, "scores in the cache" in caplog.text

    first, _ = run()
    card["postprocessing"]["low"]["threshold"] = 0
    assert run() == (run("--cache_gb", 0)[0], True) != (first, True)
    card["decoding"]["window_overlap"] = 0.5
    assert not run()[1]
    assert not run("--model", tone_model)[1]
    assert run("--model", tone_model) == (run("--model", tone_model, "--cache_gb", 0)[0], True)


def test_bad_files_are_listed_and_the_good_ones_done(tone_model, recordings, tmp_path):
    (recordings / "b.wav").touch()
    (recordings / "c.wav").write_bytes((recordings / "a.wav").read_bytes()[:20000])
    with pytest.raises(UserError, match=r"(?s)b\.wav.*c\.wav"):
        detect(tone_model, recordings, "--out", tmp_path / "out.json")
    found = json.loads((tmp_path / "out.json").read_text())
    assert [(one["filename"], len(one["events"])) for one in found] == [
        ("a.wav", 2),
        ("day 2/é.flac", 2),
    ]


def test_a_users_label_files_are_never_overwritten(tone_model, recordings):
    arguments = recordings, "--format", "audacity", "--out", recordings
    detect(tone_model, *arguments)
    detect(tone_model, *arguments)
    assert_found(
        pd.read_csv(recordings / "day 2/é.txt", sep="\t", names=["onset", "offset", "event_label"]),
        EVENTS,
    )
    (recordings / "a.txt").write_text("0\t1\tcorrected\n")
    for more in arguments, (recordings, "--out", recordings / "a.txt"):
        with pytest.raises(UserError, match=r"a\.txt exists"):
            detect(tone_model, *more)
    assert (recordings / "a.txt").read_text() == "0\t1\tcorrected\n"


@pytest.mark.parametrize("form", ["tsv", "raven", "audacity"])
def test_detections_beside_the_audio_do_not_displace_its_labels(tone_model, recordings, form):
    (recordings / "labels.csv").write_text("file,start,end,label\na.wav,0,1,owl\né.flac,0,1,owl\n")
    detect(tone_model, recordings, "--format", form, "--out", recordings)
    corpus = read_recordings(Sources(train=(recordings,)))
    assert list(corpus.sets["train"].events["event_label"]) == ["owl", "owl"]
    assert not corpus.faults


def test_the_outputs_name_gives_its_format(tone_model, recordings, tmp_path):
    detect(tone_model, recordings / "a.wav", "--out", tmp_path / "out.CSV")
    assert_found(pd.read_csv(tmp_path / "out.CSV"), EVENTS)
    with pytest.raises(UserError, match=r"name it \.csv"):
        detect(tone_model, recordings, "--out", tmp_path / "out.xlsx")


def test_a_raven_table_of_several_files_lines_up_and_plots_are_drawn(
    tone_model, recordings, tmp_path
):
    detect(
        tone_model,
        recordings,
        "--format",
        "raven",
        "--out",
        tmp_path / "all.txt",
        "--plot",
        tmp_path / "plots",
    )
    table = pd.read_csv(tmp_path / "all.txt", sep="\t")
    assert list(table["Begin Path"].unique()) == [
        str(recordings / "a.wav"),
        str(recordings / "day 2/é.flac"),
    ]
    assert list(table["Begin Time (s)"] - table["File Offset (s)"]) == pytest.approx([0, 0, 3, 3])
    assert list(table["Selection"]) == [1, 2, 3, 4]
    assert (tmp_path / "plots/day 2/é.flac.0s.png").read_bytes().startswith(b"\x89PNG")


def test_a_plot_of_a_file_or_samples_shows_in_a_notebook(tone_model, recordings):
    events = sed.load(tone_model).detect(recordings)
    own = events[events["filename"].str.endswith("a.wav")]
    of_file = sed.plot(recordings / "a.wav", events)
    of_samples = sed.plot(tones(EVENTS, 3), own, RATE, start=1.8)
    for figure, shown in (of_file, own), (of_samples, own[1:]):
        assert [bar.get_x() for bar in figure.axes[1].patches] == list(shown["onset"])
    assert of_samples._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(UserError, match="several recordings"):
        sed.plot(tones(EVENTS, 3), events, RATE)
    with pytest.raises(UserError, match="the recording's 3 s"):
        sed.plot(recordings / "a.wav", start=4)


def test_names_that_look_like_formulas_stay_text():
    rows = as_table(
        [
            Detected(name, None, 1, 1, [Detection(0, 1, "=1+1", 1)])
            for name in ("@SUM(1).wav", "-0Fg.wav")
        ]
    )
    assert rows.splitlines()[1:] == ["'@SUM(1).wav\t0\t1\t'=1+1\t1", "-0Fg.wav\t0\t1\t'=1+1\t1"]


def test_diffsed_is_repeatable_encodes_once_and_takes_any_queries_and_steps(tone_corpus, tmp_path):
    train(tone_corpus, tmp_path, **DIFFSED)
    model = export(tone_corpus, tmp_path, output="events", max_overlap=1)
    detector, calls = sed.load(model, backend="torch", decode_queries=11, sampling_steps=4), []
    network = detector.predictor.backend.network
    for name, part in ("encoder", network.encoder), ("decoder", network.decoder.transformer):
        part.register_forward_hook(lambda *_, name=name: calls.append(name))
    samples = tones(EVENTS, 2.56)
    first = detector.detect(samples, sample_rate=RATE, threshold=0)
    assert (len(first), calls) == (11, ["encoder"] + 4 * ["decoder"])
    pd.testing.assert_frame_equal(
        detector.detect(samples, sample_rate=RATE, threshold=0), first, check_exact=True
    )
    ours, other = Window(0, 2.56, samples), Window(0, 2.56, tones([], 2.56))
    alone, in_company = (
        list(detector.predictor.predict(batch))[-1][1] for batch in ([ours], [other, ours])
    )
    np.testing.assert_allclose(alone.proposals, in_company.proposals, atol=1e-4)


def test_a_graph_needs_no_weights_beside_it_and_may_be_named_itself(tone_model, tmp_path):
    model = shutil.copytree(tone_model, tmp_path / "m", ignore=lambda *_: [MODEL_WEIGHTS])
    assert_found(sed.load(model / "model.onnx").detect(tones(EVENTS, 3), RATE), EVENTS)
    with pytest.raises(UserError, match="which torch needs"):
        sed.load(model, backend="torch")


def test_a_damaged_or_newer_model_is_refused_in_one_line(tone_model, tmp_path):
    model = shutil.copytree(tone_model, tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"half")
    with pytest.raises(UserError, match="damaged"):
        sed.load(model)
    (model / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="upgrade"):
        sed.load(model)
