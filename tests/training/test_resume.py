import errno
import json
import os
import random
import signal
import time

import pytest
import torch
from support import (
    DIFFSED,
    MEAN_TEACHER,
    dump,
    export,
    random_clips,
    start,
    train,
    train_arguments,
    write_corpus,
    write_set,
)

from sed.errors import UserError
from sed.experiment.validation import DetectorValidator
from sed.files import exclusive
from sed.training.loop import Validation
from sed.training.task import Task

NOISY = {
    "dropout": 0.1,
    "encoder_dropout": 0.1,
    "max_steps": 40,
    "checkpoint_steps": 3,
    "validations": 3,
    "decay_from": 0.2,
}
METHODS = {
    "mean_teacher": MEAN_TEACHER
    | NOISY
    | {"optimiser": "torch.optim:RAdam", "sampler": "balanced"},
    "diffsed": DIFFSED | NOISY | {"restarts": 1, "optimiser": "muon"},
}
pytestmark = pytest.mark.usefixtures("one_thread")


@pytest.fixture
def one_thread(monkeypatch):
    """Sums depend on the number of threads, which this process and its children must share."""
    before = torch.get_num_threads()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def stop_when(process, folder, pattern, least_step, signal_number, delay=0.0):
    """Signal the process group once a file of that step or a later one shows."""
    while not any(int(path.stem.rsplit("-")[-1]) >= least_step for path in folder.glob(pattern)):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.0005)
    time.sleep(delay)
    os.killpg(process.pid, signal_number)
    return process.communicate()[1]


@pytest.mark.parametrize("name", METHODS)
def test_killed_runs_end_with_the_calm_runs_bytes(tone_corpus, tmp_path, name):
    settings, rng = METHODS[name], random.Random(name)
    train(tone_corpus, tmp_path / "calm", **settings)
    arguments = train_arguments(tone_corpus, tmp_path / "rough", workers=1, **settings)
    folder = tmp_path / "rough/train"

    stop_when(
        start(arguments),
        folder,
        "checkpoint-*",
        rng.randint(3, 9),
        signal.SIGKILL,
        rng.uniform(0, 0.05),
    )
    said = stop_when(
        start(arguments), folder, ".partial-*checkpoint-*", rng.randint(15, 21), signal.SIGKILL
    )
    assert "Resuming from step" in said
    polite = signal.SIGTERM if name == "diffsed" else signal.SIGINT
    said = stop_when(
        process := start(arguments), folder, "checkpoint-*", rng.randint(24, 30), polite
    )
    assert "Stopped and saved" in said
    assert "Traceback" not in said
    assert process.returncode == 128 + polite
    train(tone_corpus, tmp_path / "rough", **settings)

    calm, rough = (
        export(tone_corpus, tmp_path / exp, output=settings.get("output", "frames"))
        for exp in ("calm", "rough")
    )
    assert (calm / "model.safetensors").read_bytes() == (rough / "model.safetensors").read_bytes()
    assert not list(folder.glob(".partial-*"))


def failing_at(monkeypatch, step, failure):
    """Make the method's `step`-th call go wrong."""
    forward, calls = Task.forward, []

    def wrapped(*arguments):
        calls.append(None)
        return failure(forward(*arguments)) if len(calls) == step else forward(*arguments)

    monkeypatch.setattr(Task, "forward", wrapped)


SHORT = MEAN_TEACHER | {"max_steps": 8, "checkpoint_steps": 2, "decay_from": 0.2}


@pytest.fixture
def calm(tone_corpus, tmp_path):
    return train(tone_corpus, tmp_path / "calm", **SHORT).read_bytes()


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (lambda terms: terms | {"frames": terms["frames"] * torch.nan}, "not finite: frames"),
        (lambda _: torch.empty(2**60, dtype=torch.uint8), "out of memory.*--accumulate 2"),
    ],
)
def test_a_failed_step_names_its_cause_and_the_last_good_checkpoint(
    tone_corpus, tmp_path, monkeypatch, calm, failure, message
):
    failing_at(monkeypatch, 6, failure)
    with pytest.raises(UserError, match=f"step 6: {message}.*checkpoint-0+4.pt"):
        train(tone_corpus, tmp_path / "exp", **SHORT)
    assert train(tone_corpus, tmp_path / "exp", **SHORT).read_bytes() == calm


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[: len(data) // 2],
        lambda data: data[:-200_000] + b"\1" * 5000 + data[-195_000:],
    ],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(
    tone_corpus, tmp_path, monkeypatch, calm, caplog, damage
):
    failing_at(monkeypatch, 7, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tone_corpus, tmp_path / "exp", **SHORT)
    newest = tmp_path / "exp/train/checkpoint-000000006.pt"
    newest.write_bytes(damage(newest.read_bytes()))
    caplog.set_level("INFO", "sed")
    assert train(tone_corpus, tmp_path / "exp", **SHORT).read_bytes() == calm
    assert "Resuming from step 4" in caplog.text


@pytest.mark.parametrize("began", ["float32", "bfloat16"])
def test_a_run_resumes_exactly_in_the_precision_that_it_began_with(
    tone_corpus, tmp_path, monkeypatch, began
):
    settings = {"checkpoint_steps": 2, "optimiser": "muon"}
    monkeypatch.setattr("sed.training.update.precision_on", lambda *_: began)
    calm = train(tone_corpus, tmp_path / "calm", **settings).read_bytes()
    failing_at(monkeypatch, 3, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tone_corpus, tmp_path / "exp", **settings)
    monkeypatch.setattr("sed.training.update.precision_on", lambda *_: "bfloat16")
    assert train(tone_corpus, tmp_path / "exp", **settings).read_bytes() == calm


def test_a_full_disk_leaves_the_last_checkpoint(tone_corpus, tmp_path, monkeypatch, calm):
    save = torch.save

    def filling(state, path):
        if state["step"] < 6:
            return save(state, path)
        path.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(UserError, match="No space left"):
        patch.setattr(torch, "save", filling)
        train(tone_corpus, tmp_path / "exp", **SHORT)
    assert sorted(path.name[-4:] for path in (tmp_path / "exp/train").glob("*.pt")) == [
        "2.pt",
        "4.pt",
    ]
    assert train(tone_corpus, tmp_path / "exp", **SHORT).read_bytes() == calm


def test_changes_are_refused_and_force_moves_the_old_weights_aside(tmp_path, caplog):
    root, exp = write_corpus(tmp_path), tmp_path / "exp"
    weights = train(root, exp).read_bytes()
    caplog.set_level("INFO", "sed")
    train(root, exp, checkpoint_steps=1, threshold=0.3)
    assert "skipped" in caplog.text
    with pytest.raises(UserError, match=r"lr was 0\.001 and is now 0\.5.*--tag.*--force"):
        train(root, exp, lr=0.5)
    write_set(root / "data/train", random_clips(32, 99))
    dump(root)
    with pytest.raises(UserError, match="labels of train changed"):
        train(root, exp)
    assert train(root, exp, force="true").read_bytes() != weights
    assert (exp / "train.backup1/weights.safetensors").read_bytes() == weights


def test_a_finished_last_phase_trains_further_on_its_old_schedule(
    tone_corpus, tmp_path, monkeypatch
):
    rates, step = [], torch.optim.AdamW.step
    monkeypatch.setattr(
        torch.optim.AdamW,
        "step",
        lambda self: (rates.append(self.param_groups[0]["lr"]), step(self)),
    )
    settings = {"init": "adapt", "decay_from": 0, "decay_to": 0.1, "log_steps": 1}
    train(tone_corpus, tmp_path, "adapt", max_steps=1)
    train(tone_corpus, tmp_path, "finetune", max_steps=2, **settings)
    train(tone_corpus, tmp_path, "finetune", max_steps=4, **settings)
    del rates[0]
    assert rates == pytest.approx([1e-3, 5.5e-4, 1e-4, 1e-4])
    history = map(json.loads, (tmp_path / "finetune/history.jsonl").read_text().splitlines())
    assert [row["lr"] for row in history if row["split"] == "train"] == pytest.approx(rates)
    assert json.loads((tmp_path / "finetune/phase.json").read_text())["result"]["steps"] == 4
    with pytest.raises(UserError, match="start at the last training stage"):
        train(tone_corpus, tmp_path, "adapt", max_steps=4)


def test_a_phase_without_steps_hands_on_what_it_was_given(tone_corpus, tmp_path):
    def last(exp, init, **settings):
        return train(tone_corpus, tmp_path / exp, "finetune", init=init, **settings).read_bytes()

    assert not train(tone_corpus, tmp_path / "a", "adapt", max_steps=0).exists()
    assert last("a", "adapt") == last("b", "")
    for exp in "c", "d":
        train(tone_corpus, tmp_path / exp, "warmup", context="none")
    train(tone_corpus, tmp_path / "c", "pretrain", init="warmup", init_parts="encoder", max_steps=0)
    assert last("c", "pretrain") == last("d", "warmup", init_parts="encoder")
    card = json.loads((export(tone_corpus, tmp_path / "c", "finetune") / "model.json").read_text())
    assert [phase["steps"] for phase in card["provenance"]["phases"].values()] == [4, 0, 4]
    assert train(tone_corpus, tmp_path / "a", "adapt", max_steps=1).exists()
    with pytest.raises(UserError, match="the weights that it starts from changed"):
        last("a", "adapt")


def test_a_new_tag_starts_from_the_finished_phases_of_its_preset(tone_corpus, tmp_path):
    (common := tmp_path / "small/common.yaml").parent.mkdir()
    common.write_text("method: one")
    for seed, tag in enumerate(["small", "other"]):
        train(tone_corpus, tmp_path / "exp" / tag, "adapt", config=common, seed=seed)
    last = {"config": common, "init": "adapt"}
    variant, own = (
        train(tone_corpus, tmp_path / "exp" / tag, "finetune", **last) for tag in ("lr2", "small")
    )
    assert variant.read_bytes() == own.read_bytes()
    with pytest.raises(UserError, match="adapt has not finished training"):
        train(tone_corpus, tmp_path / "exp/wide", "finetune", width=64, **last)


def test_a_phase_begun_with_a_setting_that_is_gone_resumes_and_keeps_it_on_record(
    tone_corpus, tmp_path, monkeypatch, calm, caplog
):
    exp = tmp_path / "exp"
    failing_at(monkeypatch, 5, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tone_corpus, exp, **SHORT)
    record = json.loads((exp / "train/phase.json").read_text())
    record["settings"]["overlay_rate"] = 0.3  # As in the presets of 0.1.0.
    (exp / "train/phase.json").write_text(json.dumps(record))
    caplog.set_level("INFO", "sed")

    assert train(tone_corpus, exp, **SHORT).read_bytes() == calm
    assert "Resuming from step 4" in caplog.text
    assert "began with overlay_rate 0.3" in caplog.text
    train(tone_corpus, exp, **SHORT | {"max_steps": 9})
    card = json.loads((export(tone_corpus, exp) / "model.json").read_text())
    phase = card["provenance"]["phases"]["train"]
    assert (phase["steps"], phase["settings"]["overlay_rate"]) == (9, 0.3)


def test_a_restart_returns_to_the_best_weights_with_a_fresh_optimiser(
    tone_corpus, tmp_path, monkeypatch
):
    scores = iter([(0.9, {}), (0.1, {})])
    monkeypatch.setattr(DetectorValidator, "score", lambda *_: Validation(*next(scores)))
    failing_at(monkeypatch, 5, lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        train(tone_corpus, tmp_path, max_steps=8, validations=4, restarts=1, checkpoint_steps=2)
    best, restarted = (torch.load(tmp_path / f"train/checkpoint-00000000{n}.pt") for n in (2, 4))
    torch.testing.assert_close(restarted["method"], best["method"], atol=0, rtol=0)
    assert best["optimisers"][0]["state"]
    assert not restarted["optimisers"][0]["state"]


def test_two_runs_cannot_write_one_experiment(tone_corpus, tmp_path):
    with exclusive(tmp_path / "exp"), pytest.raises(UserError, match="another run"):
        train(tone_corpus, tmp_path / "exp")
