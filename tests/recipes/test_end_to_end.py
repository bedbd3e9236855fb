import json
import runpy
import shutil
import subprocess
import sys
import zipfile

import pandas as pd
from support import ROOT, dump, export, folders, random_clips, train, words, write_set

from sed.cli.main import run_command

TINY = "--max_steps 3 --width 16 --feed_forward 16 --conv_channels 2 --validations 1"


def run(*command, cwd):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, cwd=cwd)
    assert result.returncode == 0, result.stderr
    return result.stderr


def new_recipe(tone_corpus, tmp_path):
    audio = tmp_path / "my audio"
    audio.mkdir()
    for path in (tone_corpus / "audio").glob("train *"):
        shutil.copy(path, audio)
    run_command(
        [
            "new",
            str(tmp_path / "my recipe"),
            *words(train=audio, labels=tone_corpus / "data/train/events.tsv"),
        ]
    )
    return tmp_path / "my recipe"


def test_a_new_recipe_runs_every_stage_and_then_skips_them(tone_corpus, tmp_path):
    recipe = new_recipe(tone_corpus, tmp_path) / "jitter_diffsed"
    command = "./run.sh", "--train-args", f"{TINY} --finetune.max_steps 100", "--nj=2"
    run(*command, cwd=recipe)
    results = json.loads((recipe / "exp/small/results.json").read_text())["test"]
    for key in "psds1", "psds2", "event_f1", "segment_f1", "tagging_f1":
        assert 0.8 < results[key] <= 1, key
    model = json.loads((recipe / "exp/small/model/model.json").read_text())
    assert list(model["provenance"]["phases"])[-3:] == ["pretrain", "adapt", "finetune"]

    products = [path for path in (recipe / "exp").rglob("[!.]*.*") if "log" not in path.parts]
    times = [path.stat().st_mtime_ns for path in products]
    said = run(*command, cwd=recipe)
    assert all("skip" in stage for stage in said.split("== ")[1:])
    assert times == [path.stat().st_mtime_ns for path in products]


def test_a_sweep_shares_the_phases_that_are_the_same(tone_corpus, tmp_path):
    recipe = new_recipe(tone_corpus, tmp_path) / "diffsed"
    (recipe / "steps.txt").write_text("# A comment\none |\r\n\nthree | | --sampling_steps 3")
    run("./run.sh", "--stop_stage", "1", "--nj", "1", cwd=recipe)
    run(
        "utils/sweep.sh",
        "steps.txt",
        "--seeds",
        "5",
        "--train_args",
        TINY,
        "--run_args",
        "--nj 1",
        cwd=recipe,
    )
    sweep = recipe / "exp/small-steps"
    assert (sweep / "one_seed5/train").resolve() == (sweep / "three_seed5/train").resolve()
    assert (
        json.loads((sweep / "three_seed5/model/model.json").read_text())["decoding"][
            "sampling_steps"
        ]
        == 3
    )
    assert "three" in (sweep / "COMPARISON.md").read_text()
    assert (sweep / "convergence.png").exists()


def test_one_model_reports_recognition_and_detection_in_long_recordings(tmp_path, monkeypatch):
    monkeypatch.setattr("sed.data.manifest.SHARD_SECONDS", 15)
    for seed, name in enumerate(["train", "dev", "test"]):
        long = [
            [
                (on + 3 * n, off + 3 * n, label)
                for n, clip in enumerate(random_clips(5, [seed, k]))
                for on, off, label in clip[:1]
            ]
            for k in range(3)
        ]
        write_set(tmp_path / "data" / name, long, seconds=15, segments=True)
    dump(tmp_path)
    exp = tmp_path / "exp"
    aids = {
        "decoder": "diffsed",
        "span_guided": "true",
        "output": "events",
        "lr": 3e-3,
        "encoder_lr": 3e-3,
    }
    train(
        tmp_path,
        exp,
        tasks=["detection", "recognition"],
        batch=["train=6", "train:segments=4"],
        max_steps=100,
        select_by=["top1", "detection_map"],
        **aids,
    )
    export(tmp_path, exp, output="events")
    for job in 2, 1:
        assert not (exp / "decode/test/done.json").exists()
        run_command(
            ["decode", *words(exp=exp, sets="test", job=job, num_jobs=2, **folders(tmp_path))]
        )
    run_command(["report", *words(exp=exp, sets="test", datadir=tmp_path / "data")])
    results = json.loads((exp / "results.json").read_text())["test"]
    assert len(pd.read_csv(exp / "decode/test/tags.tsv", sep="\t")) == 3
    assert results["top1"] > 0.9
    assert results["detection_map"] > 0.7

    export(tmp_path, exp, output="events", recognise_by="queries")
    by_tags = (exp / "decode/test/segments.tsv").read_text()
    run_command(["decode", *words(exp=exp, sets="test", **folders(tmp_path))])
    run_command(["report", *words(exp=exp, sets="test", datadir=tmp_path / "data")])
    assert (exp / "decode/test/segments.tsv").read_text() != by_tags
    assert json.loads((exp / "results.json").read_text())["test"]["top1"] > 0.8


def test_the_challenge_file_numbers_the_classes_and_lists_every_video(tmp_path):
    (tmp_path / "tags.tsv").write_text("filename\nP01_101\nP12_102\n")
    (tmp_path / "candidates.tsv").write_text(
        "filename\tonset\toffset\tevent_label\tconfidence\n"
        "P01_101\t1.5\t2\tcut / chop\t0.25\nP01_101\t3\t4\tbackground\t0.9\n"
    )
    script = runpy.run_path(str(ROOT / "egs/epic_sounds/local/submission.py"))
    assert script["submission"](tmp_path, pretrained=0)["results"] == {
        "P01_101": [{"interaction": 2, "score": 0.25, "segment": [1.5, 2]}],
        "P12_102": [],
    }


def test_the_wheel_carries_what_new_needs(tmp_path):
    source = tmp_path / "source"
    for name in "sed", "utils", "egs/TEMPLATE":
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in "setup.py", "pyproject.toml", "README.md", "MANIFEST.in":
        shutil.copy(ROOT / name, source)
    run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
    with zipfile.ZipFile(next((source / "dist").glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    needed = [
        "bundled/utils/recipe.sh",
        "bundled/egs/TEMPLATE/jitter/conf/small/common.yaml",
        "reporting/report.html",
    ]
    assert {f"sed/{name}" for name in needed} <= names
    assert not [name for name in names if name.endswith("jitter/path.sh")]
    assert [name for name in names if name.endswith("/recipe.sh")] == [f"sed/{needed[0]}"]
