import os
import signal
import subprocess
import sys
import time

import pytest
from support import ROOT

RECIPE = ROOT / "egs/demo/jitter/run.sh"
LOCAL = ROOT / "utils/local.sh"


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--stage", "two"], "--stage must be a number"),
        (["--stop-stage=1x"], "--stop_stage must be"),
        (["--stag", "2"], "unknown option"),
        (["--stage"], "needs a value"),
        (["--stage", "3", "--stop_stage", "2"], "after"),
        (["--preset", "huge"], "conf/huge"),
        (["--force", "yes"], "true or false"),
        (["--stage", "1", "--train_args", "--batch 'a"], "quote"),
        (["--stage", "2"], "./run.sh --stage 0"),
        (["--stage", "5"], "./run.sh --stage 2"),
        (["--stage", "6", "--nj", "1"], "./run.sh --stage 5"),
    ],
)
def test_mistakes_fail_with_their_cause(arguments, message, tmp_path):
    where = ["--python", sys.executable, "--datadir", "d", "--dumpdir", "d", "--expdir", "e"]
    result = run(RECIPE, *where, *arguments, cwd=tmp_path)
    assert result.returncode == 1
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_help_lists_the_stages():
    assert "stage 3: Adapt the heads" in run(RECIPE, "--help").stdout


def test_print_config_shows_every_phase_with_its_overrides():
    options = "--print_config", "true", "--train_args", "--adapt.max_steps 7"
    phases = run(RECIPE, "--python", sys.executable, *options).stdout.split("# ==== ")[1:]
    assert [text.split()[0] for text in phases] == ["warmup", "pretrain", "adapt", "finetune"]
    assert ["max_steps: 7 " in text for text in phases] == [False, False, True, False]


def test_one_failed_job_of_several_fails_the_launch_and_shows_in_its_log(tmp_path):
    script = 'echo "job $0 got $1"; [ "$0" != 2 ]'
    result = run(
        LOCAL, "JOB=1:3", tmp_path / "my logs/x.JOB.log", "bash", "-c", script, "JOB", "a JOB; b"
    )
    first, second = ((tmp_path / f"my logs/x.{n}.log").read_text().splitlines() for n in (1, 2))
    assert result.returncode == 1
    assert first[0].startswith("# bash -c")
    assert first[2] == "job 1 got a JOB; b"
    assert "status 0" in first[-1]
    assert "status 1" in second[-1]


@pytest.mark.parametrize(
    ("send", "number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_a_signal_reaches_the_job_and_the_launcher_waits_for_it(tmp_path, send, number):
    script = "trap 'sleep 0.3; echo saved; exit 7' TERM; echo ready; "
    script += "for n in {1..300}; do sleep 0.1; done"
    log = tmp_path / "x.log"
    process = subprocess.Popen(
        [LOCAL, log, "bash", "-c", script],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not (log.exists() and "\nready" in log.read_text()):
        assert process.poll() is None
        time.sleep(0.05)
    send(process.pid, number)
    assert process.wait() == 7
    assert "\nsaved\n" in log.read_text()


@pytest.mark.parametrize("command", [["--help"], ["train", "--help"], ["detect", "--help"]])
def test_help_imports_no_torch(command):
    result = run(sys.executable, "-X", "importtime", "-m", "sed", *command)
    assert "usage: sed-recipes" in result.stdout
    assert " torch\n" not in result.stderr
