"""What run.sh asks of Python, of the GPUs and of Slurm, with a stub for each."""

import os
import shutil
import signal
import subprocess

import pytest
from support import ROOT

STUBS = {
    "python": """case $* in
        -c*) exit ;;
        *sed.config*) echo pretrain; exit ;;
    esac
    echo "python $*" >>"$CALLS"
    [[ $* != *"${HANG_IN-no call}"* ]] || { sleep 60 & echo ready >&2; wait; }
    [[ $* != *"${FAIL_IN-no call}"* ]]""",
    "nvidia-smi": "printf 'GPU %s: A100\\n' 0 1 2",
    "sbatch": """echo "sbatch $*" >>"$CALLS"
    while [[ $1 == --* ]]; do
        [[ $1 != --cpus-per-task=* ]] || export SLURM_CPUS_PER_TASK=${1#*=}
        [[ $1 != --output=* ]] || output=${1#*=}
        shift
    done
    echo 77
    SLURM_JOB_ID=77 SLURM_JOB_NODELIST=node exec "$@" >>"$output" 2>&1""",
    "srun": """echo "srun with ${SRUN_CPUS_PER_TASK-no} CPUs" >>"$CALLS"
    echo $$ >"$CALLS.step"
    shift
    exec "$@" """,
    "scontrol": '[ "$1" = show ] && echo localhost || echo "scontrol $*" >>"$CALLS"',
    "scancel": 'echo "scancel $*" >>"$CALLS"; kill -TERM "$(cat "$CALLS.step")"',
}


class Machine:
    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()
        for name, script in STUBS.items():
            (folder / "bin" / name).write_text(f"#!/usr/bin/env bash\n{script}\n")
            (folder / "bin" / name).chmod(0o755)
        shutil.copytree(ROOT / "egs/urbansed/jitter", folder / "corpus/jitter")
        shutil.copytree(ROOT / "egs/urbansed/local", folder / "corpus/local")

    def start(self, *command, **variables):
        inherited = {k: v for k, v in os.environ.items() if k != "CUDA_VISIBLE_DEVICES"}
        path = f"{self.folder / 'bin'}:{os.environ['PATH']}"
        return subprocess.Popen(
            command,
            cwd=self.folder / "corpus/jitter",
            env=inherited | {"PATH": path, "CALLS": str(self.folder / "calls")} | variables,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *arguments, status=0, **variables):
        (self.folder / "calls").write_text("")
        process = self.start("./run.sh", "--nj=1", *arguments, **variables)
        said = process.communicate()[1]
        assert process.returncode == status, said
        return said

    def calls(self, *having):
        lines = (self.folder / "calls").read_text().splitlines()
        return [line for line in lines if all(text in line for text in having)]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


@pytest.mark.parametrize(
    ("visible", "jobs"), [(None, 3), ("2,0", 2), ("GPU-8932f937", 1), ("0,-1,2", 1), ("", 5)]
)
def test_decoding_has_a_job_for_each_visible_gpu(machine, visible, jobs):
    variables = {} if visible is None else {"CUDA_VISIBLE_DEVICES": visible}
    machine.run("--stage=6", "--stop_stage=6", "--nj=5", **variables)
    assert len(machine.calls("sed decode", f"--num_jobs {jobs}")) == jobs


@pytest.mark.parametrize(
    ("stage", "call"),
    [(-1, "download.py"), (0, "sed prepare"), (7, "sed report")],
)
def test_sigterm_leaves_nothing_running(machine, stage, call):
    process = machine.start("./run.sh", f"--stage={stage}", f"--stop_stage={stage}", HANG_IN=call)
    assert "ready\n" in process.stderr
    process.terminate()
    process.communicate(timeout=20)  # The pipe closes only when the stub's own child is gone too.
    assert process.returncode == 143


def test_options_reach_their_stages(machine):
    machine.run("--download_args", "--cookies 'a b'", "--train_args", "--threshold 0.3")
    assert machine.calls("download.py ../downloads --cookies a b")
    assert machine.calls("sed tune", "--train_args=--threshold 0.3")


def test_a_paper_preset_is_checked_and_rehearsed_once_before_the_download(machine):
    machine.run("--stop_stage=2")
    check, rehearsal, download = machine.calls()[:3]
    assert check == f"{rehearsal} --preflight true"
    assert "sed rehearse" in rehearsal
    assert "download.py" in download
    machine.run("--stop_stage=2")
    assert machine.calls("sed rehearse") == [check]


def test_a_failed_check_stops_the_run_before_the_download(machine):
    machine.run(status=1, FAIL_IN="--preflight")
    assert not machine.calls("download.py")


@pytest.mark.parametrize(
    ("option", "calls"),
    [("--ngpu=0", 1), ("--preset=small", 1), ("--rehearse=false", 0), ("--stop_stage=1", 0)],
)
def test_other_runs_are_at_most_checked(machine, option, calls):
    machine.run("--stop_stage=2", option)
    assert len(machine.calls("sed rehearse")) == len(machine.calls("--preflight")) == calls


def test_a_rehearsal_that_is_asked_for_runs_alone_and_leaves_no_file(machine):
    before = set((machine.folder / "corpus").rglob("*"))
    machine.run("--rehearse=true")
    assert len(machine.calls()) == len(machine.calls("sed rehearse")) == 1
    assert set((machine.folder / "corpus").rglob("*")) == before


def test_under_slurm_paper_asks_for_a_gpu_and_rehearses_on_it(machine):
    said = machine.run("--stage=2", "--stop_stage=2", SED_BACKEND="slurm", SED_TRAIN_CPUS="6")
    assert "Asking Slurm for one GPU" in said
    for command in "sed rehearse", "sed train":
        assert len(machine.calls("sbatch", "--gres=gpu:1", command)) == 1
    assert machine.calls("srun") == ["srun with 6 CPUs"] * 2


@pytest.mark.parametrize("option", ["--ngpu=0", "--preset=small"])
def test_under_slurm_a_cpu_run_asks_for_no_gpu(machine, option):
    machine.run("--stage=2", "--stop_stage=2", option, SED_BACKEND="slurm")
    assert machine.calls("sbatch")
    assert not machine.calls("--gres")


def test_a_failed_slurm_job_fails_the_run(machine):
    said = machine.run("--stage=3", status=1, SED_BACKEND="slurm", FAIL_IN="sed train")
    assert "the Slurm job failed" in said
    assert not machine.calls("finetune")


@pytest.mark.parametrize(
    ("array", "job"),
    [({}, "77"), ({"SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "3"}, "77_3")],
)
def test_a_job_near_its_time_limit_saves_and_is_requeued(machine, array, job):
    script = "trap 'echo saved >&2; exit 143' TERM; echo ready >&2; while :; do sleep 0.05; done"
    command = "utils/slurm_job.sh", "utils/job.sh", "x.log", "bash", "-c", script
    process = machine.start(*command, SLURM_JOB_ID="77", SLURM_JOB_NODELIST="node", **array)
    assert "ready\n" in process.stderr
    process.send_signal(signal.SIGUSR1)
    assert "saved" in process.communicate(timeout=20)[1]
    assert machine.calls()[1:] == [f"scancel --signal=TERM {job}.0", f"scontrol requeue {job}"]
