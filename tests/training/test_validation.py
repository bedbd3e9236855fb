import json
import os
import signal

import pytest
import torch
from support import MEAN_TEACHER, built, dump, random_clips, train, train_arguments, write_set

from sed.errors import UserError
from sed.experiment import validation
from sed.experiment.training import build_validator, open_stores
from sed.experiment.validation import DetectorValidator, PretextValidator

PRETEXT = {"pretext": "shuffle", "frame_block_seconds": 0.64}
RECOGNITION = {"tasks": ["detection", "recognition"], "select_by": ["top1", "psds1"]}


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("segments")
    write_set(root / "data/train", random_clips(8, 0), segments=True)
    write_set(root / "data/dev", random_clips(20, 1), segments=True)
    dump(root)
    return root


def validator_of(root, exp, **settings):
    job, method, _ = built(train_arguments(root, exp, **settings))
    return build_validator(job, open_stores(job), method.eval()), method.candidates()["student"]


def validated(validator, network, processes=1):
    with torch.no_grad():
        shares = [validator.predict(network, rank, processes) for rank in range(processes)]
    return validator.score(shares), shares


@pytest.mark.parametrize("settings", [RECOGNITION, PRETEXT])
def test_processes_share_the_work_and_get_one_process_result(
    corpus, tmp_path, monkeypatch, settings
):
    monkeypatch.setattr(validation, "GROUP_WINDOWS", 8)
    validator, network = validator_of(corpus, tmp_path, **settings)
    alone, _ = validated(validator, network)
    shared, shares = validated(validator, network, processes=4)
    assert shared == alone
    if settings is PRETEXT:
        assert [list(share) for share in shares] == [[0], [1], [2], []]
    else:
        assert [len(share.outputs) for share in shares] == [8, 8, 4, 0]


def test_valid_pattern_scores_as_a_set_of_those_recordings_would(corpus, tmp_path):
    write_set(tmp_path / "data/train", random_clips(8, 0), segments=True)
    write_set(tmp_path / "data/dev", random_clips(20, 1)[:10], segments=True)
    dump(tmp_path)
    exp = tmp_path / "exp"
    part, _ = validated(*validator_of(corpus, exp, valid_pattern=r" \dé", **RECOGNITION))
    assert part == validated(*validator_of(tmp_path, exp, **RECOGNITION))[0]
    assert part != validated(*validator_of(corpus, exp, **RECOGNITION))[0]


@pytest.mark.parametrize(("pattern", "message"), [("^Y", "matches no"), ("(", "no regular")])
def test_a_useless_valid_pattern_is_refused(corpus, tmp_path, pattern, message):
    with pytest.raises(UserError, match=message):
        train(corpus, tmp_path, valid_pattern=pattern)


@pytest.mark.parametrize(
    ("kind", "settings"), [(DetectorValidator, RECOGNITION), (PretextValidator, PRETEXT)]
)
def test_validation_runs_in_the_precision_of_training(
    corpus, tmp_path, monkeypatch, kind, settings
):
    seen, predict = [], kind.predict
    monkeypatch.setattr(
        kind, "predict", lambda *a: seen.append(torch.is_autocast_enabled("cpu")) or predict(*a)
    )
    for precision in "float32", "bfloat16":
        train(corpus, tmp_path / precision, max_steps=0, precision=precision, **settings)
    assert seen == [False, True]


@pytest.mark.parametrize("call", [2, 3], ids=["before a restart", "at the last step"])
def test_a_signal_ends_validation_at_once_and_the_resumed_run_repeats_it(
    tone_corpus, tmp_path, monkeypatch, call
):
    settings = MEAN_TEACHER | {"restarts": 1}
    calm = train(tone_corpus, tmp_path / "calm", **settings)
    calls, predict = [], DetectorValidator.predict

    def signalled(*arguments):
        calls.append(None)
        if len(calls) == call:
            os.kill(os.getpid(), signal.SIGTERM)
            pytest.fail("the validation went on")
        return predict(*arguments)

    monkeypatch.setattr(DetectorValidator, "predict", signalled)
    with pytest.raises(SystemExit, match="143"):
        train(tone_corpus, tmp_path / "rough", **settings)
    rough = train(tone_corpus, tmp_path / "rough", **settings)

    def validations(weights):
        rows = map(json.loads, weights.with_name("history.jsonl").read_text().splitlines())
        return [row for row in rows if row["split"] == "dev"]

    assert rough.read_bytes() == calm.read_bytes()
    assert validations(rough) == validations(calm)
    assert [row["step"] for row in validations(rough)] == [2, 4]
