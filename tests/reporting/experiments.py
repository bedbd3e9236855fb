"""Writes the folders that stages 0 to 6 would leave, without training anything."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import soundfile
from scoring.cases import random_case, write_case

from sed.cli.main import run_command
from sed.files import write_json, write_text
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, write_data_folder
from sed.scoring import events_from_scores

CLASSES = ("<script>alert(1)</script>", "_dog | $\\bark$", "鳥, song")


def write_model(exp, classes, dev_scores=(0.1, 0.3, 0.5, 0.4), collar=0.2, **provenance):
    phase = {"settings": {"lr": 0.001}, "data": {"train": "f00d"}, "steps": 400}
    facts = {
        **{"version": "0.1.0", "commit": "abc1234", "seed": 7, "weights": "teacher"},
        **{"selected_on": "dev", "tuned_on": None},
        "phases": {"train": phase | {"best_step": 300, "seconds": 90.0}},
    }
    model = {"format_version": 1, "classes": classes, "system": {"method": "crnn"}}
    rule = {"threshold": 0.5, "filter": "median", "seconds": 0.0}
    model |= {"decoding": {"collar": collar}, "postprocessing": dict.fromkeys(classes, rule)}
    write_text(exp / "model" / "model.safetensors", "")
    write_json(exp / "model" / "model.json", model | {"provenance": facts | provenance})
    lines = []
    for number, score in enumerate(dev_scores, 1):
        lines.append({"step": 100 * number, "split": "train", "loss": 1 / number})
        lines.append({"step": 100 * number, "split": "dev", "event_f1": score})
    write_text(exp / "train" / "history.jsonl", "".join(json.dumps(line) + "\n" for line in lines))


def write_probabilities(path, key, names, values, classes):
    pd.DataFrame(values, pd.Index(names, name=key), classes).to_csv(path, sep="\t")


def write_experiment(exp, datadir, classes=CLASSES, threshold=0.5, clips=8, seconds=4.0, **changes):
    """`changes` are to the data folder. Returns its reference and the detections."""
    reference, scores = random_case(0, clips=clips, classes=classes, seconds=seconds)
    datadir.mkdir(exist_ok=True)
    noise = np.random.default_rng(0).normal(0, 0.1, round(seconds * 8000))
    soundfile.write(datadir / "noise.wav", noise, 8000)
    audio = dict.fromkeys(reference.recordings, AudioSource(datadir / "noise.wav"))
    data = DataFolder(datadir / "test", audio, reference.durations, classes, reference.events)
    write_data_folder(replace(data, **changes))
    write_model(exp, classes)
    events = events_from_scores(scores, classes, threshold).assign(confidence=0.75)
    write_case(exp / "decode" / "test", reference, events, scores)
    write_json(exp / "decode" / "test" / "done.json", {})
    return reference, events


def report(exp, datadir, *options):
    run_command(["report", f"--exp={exp}", f"--datadir={datadir}", "--sets", "test", *options])
    return json.loads((exp / "results.json").read_text()).get("test")
