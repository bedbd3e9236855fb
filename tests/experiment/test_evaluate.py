import base64
import json
import re
import shutil
from dataclasses import replace

import pandas as pd
import pytest
import soundfile
from support import DIFFSED, RATE, export, random_clips, tones, train, words
from untrained import untrained_model

from sed.cli.main import run_command
from sed.errors import UserError
from sed.events import event_table
from sed.formats.datadir import read_data_folder, write_data_folder
from sed.runtime.model_card import ModelCard, model_fingerprint

HEADER = "filename\tonset\toffset\tevent_label"


@pytest.fixture
def evaluate(tone_model, tmp_path, monkeypatch, capsys):
    """In a folder that has `site`: new clips with Audacity tracks, which name `low` as `Low`."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "site").mkdir()
    for number, events in enumerate(random_clips(8, 77)):
        soundfile.write(f"site/{number}.wav", tones(events, 2.56, seed=[77, number]), RATE)
        rows = (f"{on}\t{off}\t{label.replace('low', 'Low')}\n" for on, off, label in events)
        (tmp_path / "site" / f"{number}.txt").write_text("".join(rows))

    def run(*options, model=tone_model):
        capsys.readouterr()
        run_command(
            ["evaluate", f"--model={model}", "--json", "--bootstrap=20", *map(str, options)]
        )
        return json.loads(capsys.readouterr().out)

    return run


def figures(results):
    return {name: value for name, value in results.items() if isinstance(value, float)}


def test_a_partly_annotated_set_scores_as_in_stage_7(evaluate, tone_corpus, tone_model, tmp_path):
    test = read_data_folder(tone_corpus / "data" / "test")
    first, *others = test.audio
    ranges = [(first, 0, 2.56, "low"), *((name, 0.5, 2, "") for name in others[1:])]
    write_data_folder(replace(test, path=tmp_path / "data/test", annotated=event_table(ranges)))
    shutil.copytree(tone_model, "exp/model")
    sets = words(exp="exp", datadir="data", sets="test")
    run_command(["decode", *sets, *words(dumpdir=tone_corpus / "dump", ngpu=0)])
    run_command(["report", *sets, "--bootstrap=20"])
    ours, theirs = evaluate("data/test"), json.loads((tmp_path / "exp/results.json").read_text())
    assert figures(ours) == pytest.approx(figures(theirs["test"]), abs=1e-6)
    assert ours["notes"] == theirs["test"]["notes"] and "9 of 10 recordings" in ours["notes"][0]
    assert ours["event_f1"] > 0.5
    assert 'class="lane unknown"' in (tmp_path / "exp/report.html").read_text()


def test_the_page_states_its_thresholds_and_what_became_of_the_labels(evaluate, tmp_path):
    (tmp_path / "site" / "0.txt").write_text("0.1\t1\tLow\n0.5\t1.5\tLow\n")
    ranges = "".join(f"{number}.wav\t0\t2.56\t\n" for number in range(6))
    (tmp_path / "site" / "annotated.tsv").write_text(f"{HEADER}\n{ranges}")
    evaluate("site", "--threshold", "0.23", "--out", "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "1 labelled events were merged" in page and "2 of the folder&#39;s 8 recordings" in page
    assert "Thresholds: 0.23." in page and page.count("<td>0.23, in use</td>") == 2
    plot = re.search(r'alt="Recall" src="[^,]*,([^"]*)', page)[1]
    assert base64.b64decode(plot).count(b'id="in-use"') == 2


def test_training_validates_and_tunes_on_a_partly_annotated_dev(tone_corpus, tmp_path):
    """What lies outside the ranges changes nothing."""
    dev, kept = read_data_folder(tone_corpus / "data" / "dev"), []
    ranges = event_table((name, 0, 2.2, "") for name in dev.audio)
    for late in [], [(name, 2.3, 2.5, "low") for name in dev.audio]:
        root, events = tmp_path / str(len(late)), pd.concat([dev.events, event_table(late)])
        shutil.copytree(tone_corpus / "data" / "train", root / "data" / "train")
        write_data_folder(replace(dev, path=root / "data" / "dev", events=events, annotated=ranges))
        (root / "dump").symlink_to(tone_corpus / "dump")
        train(root, root / "exp", max_steps=2, threshold=0.01)
        card = ModelCard.read(export(root, root / "exp", tune=["thresholds", "median"]))
        last = json.loads((root / "exp/train/history.jsonl").read_text().splitlines()[-1])
        kept.append([last["segment_f1"], last["event_f1"], card.postprocessing])
    assert kept[0] == kept[1] and kept[0][0] > 0


def test_classes_match_by_name_or_by_a_table(evaluate, tmp_path):
    by_name = evaluate("site")
    assert list(by_name["per_class"]) == ["Low", "high hum"] and by_name["segment_f1"] > 0.8
    assert not any("optimistic" in note for note in by_name["notes"])
    for track in tmp_path.glob("site/*.txt"):
        track.write_text(track.read_text().replace("Low", "tone").replace("high hum", "tone"))
    with pytest.raises(UserError, match=r"none of the labels' classes .tone.*--class_map"):
        evaluate("site")
    for text in "model;mine\nLOW;tone\nhigh_hum;Tone\n", "low\ttone\nhigh hum\ttone\n":
        (tmp_path / "map.csv").write_text(text)
        pooled = evaluate("site", "--class_map=map.csv")
        assert list(pooled["per_class"]) == ["tone"] and pooled["intersection_f1"] > 0.8
    (tmp_path / "map.csv").write_text("model,mine\nlow,tone\n")
    assert evaluate("site", "--class_map=map.csv")["segment_recall"] < pooled["segment_recall"]
    (tmp_path / "map.csv").write_text("model,mine\nloud,tone\n")
    with pytest.raises(UserError, match=r"map\.csv, first column: the model has no class 'loud'"):
        evaluate("site", "--class_map=map.csv")


def test_audio_without_events_gives_the_false_alarms(evaluate, tmp_path):
    for track in tmp_path.glob("site/*.txt"):
        track.unlink()
    results = evaluate("site", "--without_labels=no_events", "--out=out", "--threshold=low=0.3")
    counts = [own["detections"] * 3600 / (8 * 2.56) for own in results["per_class"].values()]
    assert figures(results) == {"false_alarms_per_hour": pytest.approx(sum(counts))}
    assert results["per_class"]["low"]["false_alarms_per_hour"] == pytest.approx(counts[0])
    assert results["protocol"]["thresholds"] == {"low": 0.3, "high hum": 0.5} and counts[0]


def test_an_event_decoder_is_scored_on_ranges_and_on_tags(evaluate, tmp_path):
    model = untrained_model(tmp_path / "decoder", **DIFFSED, threshold=0.05)
    whole = evaluate("site", model=model)
    (tmp_path / "site" / "annotated.tsv").write_text(f"{HEADER}\n0.wav\t0\t1\t\n1.wav\t1\t2\tLow\n")
    part = evaluate("site", model=model)
    assert part["protocol"]["annotated_ranges"] == 2
    counts = [sum(own["detections"] for own in one["per_class"].values()) for one in (part, whole)]
    assert 0 < counts[0] < counts[1]
    for track in tmp_path.glob("site/*.txt"):
        track.unlink()
    rows = "".join(f"{number}.wav\tLow\n" for number in range(8))
    (tmp_path / "site" / "tags.tsv").write_text(f"filename\tevent_labels\n{rows}")
    tagged = evaluate("site", "--out=out", model=model)
    assert "event_f1" not in tagged and tagged["protocol"]["recordings"] == 2


def test_a_copy_of_a_training_clip_is_noticed(evaluate, tone_corpus, tmp_path):
    source = next(iter(read_data_folder(tone_corpus / "data" / "train").audio.values()))
    soundfile.write("site/0.wav", 0.5 * soundfile.read(source.path)[0], RATE)
    assert "trained on 1 of these 8 recordings (0.wav)" in evaluate("site")["notes"][0]


@pytest.mark.parametrize("members", [1, 2])
def test_thresholds_go_into_a_copy_of_the_model(evaluate, tone_model, tmp_path, members):
    before, more = model_fingerprint(tone_model), [f"--model={tone_model}"] * (members - 1)
    (tmp_path / "out" / "model").mkdir(parents=True)
    for name in "model/notes.txt", "results.json":
        (tmp_path / "out" / name).write_text("mine")
    chosen = evaluate("site", *more, "--target_precision=0.9", "--out=out")["thresholds"]
    assert model_fingerprint(tone_model) == before
    for name in "model.backup1/notes.txt", "results.json.backup1":
        assert (tmp_path / "out" / name).read_text() == "mine"
    rules = ModelCard.read(tmp_path / "out" / "model").postprocessing
    assert rules.thresholds.tolist() == [own["threshold"] for own in chosen.values()]
    again = evaluate("site", model="out/model")
    assert "selected or tuned on 8 of these 8" in again["notes"][0]
    for label, own in again["thresholds"].items():
        assert own["here"] == pytest.approx(chosen[label]["precision"], abs=1e-4) and own["within"]
        assert again["per_class"][label]["detections"] == chosen[label]["detections"]
    curves = pd.read_csv("out/thresholds.tsv", sep="\t")
    assert curves["threshold"].tolist() == 2 * [n / 100 for n in range(1, 101)]
    with pytest.raises(UserError, match="the model's own folder"):
        evaluate("site", "--out=out", model="out/model")


def test_verdicts_give_the_precision_of_all_detections(evaluate, tone_model, tmp_path):
    for track in tmp_path.glob("site/*.txt"):
        track.unlink()
    run_command(["detect", f"--model={tone_model}", "site", "--out=found.tsv"])
    found = pd.read_csv("found.tsv", sep="\t")
    judged = found[found["filename"] < found["filename"].max()].groupby("event_label").head(3)
    verdicts = judged["event_label"].map({"low": "accept", "high hum": "reject"})
    judged.assign(verdict=verdicts).to_csv("review.tsv", sep="\t", index=False)
    reviewed = evaluate("site", "--labels=review.tsv")["reviewed"]
    for label, precision in ("low", 1), ("high hum", 0):
        own = reviewed[label]
        assert (own["judged"], own["precision"]) == (3, precision) and own["low"] < own["high"]
        assert own["detections"] == (found["event_label"] == label).sum()
