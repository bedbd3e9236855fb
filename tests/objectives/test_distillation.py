import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import DIFFSED, MEAN_TEACHER, built, dump, export, train, train_arguments, write_set
from training.gradients import gradient

import sed
from sed.data.batches import Batches
from sed.data.stored_frames import FrameLabeller, StoredFrames
from sed.data.targets import frame_targets
from sed.errors import UserError
from sed.experiment.leakage import DataHistory
from sed.experiment.teachers import Teaching
from sed.formats.datadir import read_data_folder, write_data_folder
from sed.objectives.base import StepOutputs
from sed.runtime.model_card import ModelCard
from sed.runtime.postprocessing import PostProcessing
from sed.training.distributed import DistributedContext


def test_stored_frames_go_through_windows_and_augmentation_as_the_labels_do(tmp_path):
    events = [(0.96, 1.6, "high hum"), (4.8, 7.2, "low"), (8, 9.6, "high hum")]
    write_set(tmp_path / "data/train", [events], seconds=9.6)
    write_set(tmp_path / "data/dev", [[(0, 1, "low")]])
    dump(tmp_path)
    settings = {"shift_seconds": 1, "time_mask_seconds": 1, "mixup_rate": 1, "mixup_beta": [2, 2]}
    batches: Batches = built(
        train_arguments(tmp_path, tmp_path, batch="train=24", noise_clips=1, **settings)
    )[2]
    source = batches.sources[0]
    fine = replace(batches.system, window_seconds=9.6, frame_seconds=0.04)
    truth = frame_targets(next(iter(source.events.values())), fine, 2)
    source.stored = {
        "truth": StoredFrames(source.store, FrameLabeller("x", 0.04, lambda *_: [truth]))
    }
    batch = batches[0, 1, 2]
    stored, labels = batch.stored["truth"], batch.targets.frames
    # A label covers every frame that its event touches, and a stored frame only its share.
    assert ((stored - labels).abs() > 1e-4).float().mean() < 0.12
    assert (stored - labels).clamp_min(0).mean() < 0.003
    assert 0.85 < stored.sum() / labels.sum() < 1


def test_the_loss_is_the_cross_entropy_against_the_teachers_scores(
    tone_corpus, tone_model, tmp_path
):
    """This teacher lacks the second class, and the student has no labels."""
    teacher = shutil.copytree(tone_model, tmp_path / "teacher")
    card = ModelCard.read(teacher)
    rules = dict(zip(["LOW", "other"], card.postprocessing.by_class.values(), strict=True))
    replace(card, classes=tuple(rules), postprocessing=PostProcessing(rules)).write(teacher)
    settings = {"teachers": teacher, "distillation_weight": 3, "batch": "train_unlabelled=4"}
    _, task, batches = built(train_arguments(tone_corpus, tmp_path / "exp", **settings))
    batch, audio = batches[0, 0, 1], batches.sources[0].store.folder.audio
    paths = [audio[clip.recording].path for clip in batches.clips(0, np.random.default_rng(0))]
    taught = torch.tensor(sed.load(teacher).scores(paths)["LOW"].to_numpy()).view(4, -1)
    scores = StepOutputs(task.eval().network, None, batch, 0).student.frames.scores[..., 0]
    expected = 3 * torch.nn.functional.binary_cross_entropy(scores, taught)
    torch.testing.assert_close(task(batch, 0)["distillation"], expected, atol=1e-3, rtol=0)


def test_a_decoder_learns_the_teachers_events_in_any_micro_batches(
    tone_corpus, tone_model, tmp_path
):
    settings = MEAN_TEACHER | DIFFSED | {"teachers": tone_model, "consistency": 0}
    arguments = train_arguments(tone_corpus, tmp_path, **settings | {"batch": "train_unlabelled=6"})
    whole, parts = (gradient(arguments, DistributedContext(torch.device("cpu")), n) for n in (1, 3))
    torch.testing.assert_close(parts, whole)
    assert whole["network.decoder.transformer.classify.weight"].abs().sum() > 0


def test_a_student_learns_from_unlabelled_audio_and_inherits_the_history(
    tone_corpus, tone_model, tmp_path, monkeypatch
):
    teacher = shutil.copytree(tone_model, tmp_path / "teacher")
    settings = {"batch": "train_unlabelled=8", "max_steps": 60, "lr": 5e-3, "encoder_lr": 5e-3}
    train(tone_corpus, tmp_path / "exp", teachers=teacher, **settings)
    student = export(tone_corpus, tmp_path / "exp")
    assert ModelCard.read(student).provenance["phases"]["train"]["score"] > 0.3
    history = DataHistory.read([student])
    assert history.sets["train"] == DataHistory.read([teacher]).sets["train"]
    assert [one["model"] for one in history.ancestors] == [str(teacher)]
    # A teacher that has moved is the same, and its scores are stored.
    moved = teacher.rename(tmp_path / "moved")
    monkeypatch.setattr(Teaching, "predictor", None)
    train(tone_corpus, tmp_path / "exp", teachers=moved, **settings | {"max_steps": 61})
    with pytest.raises(UserError, match="the teachers changed"):
        train(tone_corpus, tmp_path / "exp", teachers=[moved, tone_model], **settings)


def test_an_earlier_phase_teaches(tone_corpus, tmp_path):
    with pytest.raises(UserError, match="warmup has not finished"):
        train(tone_corpus, tmp_path, teachers="warmup")
    train(tone_corpus, tmp_path, "warmup", max_steps=1)
    train(tone_corpus, tmp_path, teachers="warmup", max_steps=1)
    assert "distillation" in (tmp_path / "train/history.jsonl").read_text()


def test_a_teacher_that_has_heard_the_test_set_is_refused(tone_corpus, tone_model, tmp_path):
    for name, source in {"train": "train_weak", "dev": "dev", "test": "train"}.items():
        folder = read_data_folder(tone_corpus / "data" / source)
        write_data_folder(replace(folder, path=tmp_path / "data" / name))
    dump(tmp_path)
    with pytest.raises(UserError, match=r"of test .* were in train when a teacher"):
        train(tmp_path, tmp_path / "exp", teachers=tone_model)
