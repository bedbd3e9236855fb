"""A corpus of tones and a tiny network, for tests that train."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

from sed.cli.main import run_command
from sed.events import event_table
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, write_data_folder

ROOT = Path(__file__).resolve().parent.parent
RATE = 8000
PITCHES = {"low": 400, "high hum": 1800}
TINY = {
    "sample_rate": RATE,
    "window_seconds": 2.56,
    "conv_channels": 4,
    "width": 32,
    "feed_forward": 32,
    "context_layers": 1,
    "decoder_layers": 2,
    "num_queries": 6,
    "batch": ["train=4"],
    "max_steps": 4,
    "validations": 1,
}
MEAN_TEACHER = {
    "batch": ["train=3", "train_weak=2", "train_unlabelled=2"],
    "ema": 0.9,
    "consistency": 2,
    "select_from": ["student", "teacher"],
    "shift_seconds": 0.5,
    "mixup_rate": 0.5,
    "time_mask_seconds": 0.2,
    "warp": 0.03,
    "filter_gain": 0.2,
}
DIFFSED = {"decoder": "diffsed", "context": "transformer", "frame_head": "none", "output": "events"}


def tones(events, seconds, rate=RATE, seed=0):
    """Faint noise, with a tone for each (onset, offset, label)."""
    times = np.arange(round(seconds * rate)) / rate
    samples = 0.01 * np.random.default_rng(seed).standard_normal(len(times))
    for onset, offset, label in events:
        samples += (
            0.3 * np.sin(2 * np.pi * PITCHES[label] * times) * ((onset <= times) & (times < offset))
        )
    return samples.astype(np.float32)


def write_set(path, clips, seconds=2.56, kind="strong", classes=tuple(PITCHES), segments=None):
    """`clips` lists each clip's events."""
    audio, rows = {}, []
    for number, events in enumerate(clips):
        name = f"{path.name} {number}é.wav"
        audio[name] = AudioSource(path.parent.parent / "audio" / name)
        audio[name].path.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(
            audio[name].path, tones(events, seconds, seed=[number, len(path.name)]), RATE
        )
        rows += [(name, *event) for event in events]
    table = event_table(rows)
    tags = {name: tuple({row[3] for row in rows if row[0] == name}) for name in audio}
    if segments:
        segments = table.assign(segment=[f"s{n}" for n in range(len(table))])
    write_data_folder(
        DataFolder(
            path,
            audio,
            dict.fromkeys(audio, seconds),
            classes,
            events=table if kind == "strong" else None,
            tags=tags if kind == "weak" else None,
            segments=segments,
        )
    )


def random_clips(count, seed, classes=tuple(PITCHES)):
    rng = np.random.default_rng(seed)
    return [
        [
            (onset := round(rng.uniform(0, 1.4), 2), round(onset + rng.uniform(0.5, 1.1), 2), label)
            for label in classes
            if rng.random() < 0.7
        ]
        for _ in range(count)
    ]


def write_corpus(root, classes=tuple(PITCHES)):
    sets = {
        "train": "strong",
        "train_weak": "weak",
        "train_unlabelled": "unlabelled",
        "dev": "strong",
        "test": "strong",
    }
    for seed, (name, kind) in enumerate(sets.items()):
        clips = random_clips(32 if name == "train" else 10, seed, classes)
        write_set(root / "data" / name, clips, kind=kind, classes=classes)
    dump(root)
    return root


def words(**options):
    return [
        str(word)
        for key, value in options.items()
        for word in (f"--{key}", *(value if isinstance(value, list) else [value]))
    ]


def folders(root):
    return {"datadir": root / "data", "dumpdir": root / "dump"}


def dump(root, sample_rate=RATE):
    run_command(["dump", *words(sample_rate=sample_rate, **folders(root))])


def train_arguments(root, exp, phase="train", **settings):
    return ["train", *words(exp=exp, phase=phase, ngpu=0, **folders(root), **TINY | settings)]


def train(root, exp, phase="train", **settings):
    run_command(train_arguments(root, exp, phase, **settings))
    return exp / phase / "weights.safetensors"


def export(root, exp, phase="train", **decoding):
    options = {"graph": "false"} | decoding
    run_command(["tune", *words(exp=exp, phase=phase, **folders(root), **options)])
    return exp / "model"


def start(arguments, **options):
    """`python -m sed …` in a process group of its own."""
    command = [sys.executable, "-m", "sed", *map(str, arguments)]
    return subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, **options
    )


def parsed(arguments):
    """The options of `train ARGUMENTS`."""
    from sed.cli import train as command
    from sed.cli.options import Parser

    parser = Parser("train", None)
    command.add_options(parser)
    return parser.parse_args(arguments)


def built(arguments, world=None):
    """The job, the task and the batches that a `train` command line would train."""
    import torch

    from sed.cli.train import job_of
    from sed.experiment.training import build, open_stores
    from sed.training.distributed import DistributedContext

    job = job_of(parsed(arguments[1:])).with_start()
    return job, *build(job, open_stores(job), world or DistributedContext(torch.device("cpu")))


def configs(preset, phase):
    """The options with which a recipe runs this phase of a preset's folder."""
    files = [preset / f"{name}.yaml" for name in ("common", "decode", phase)]
    return [*(word for file in files for word in ("--config", str(file))), "--phase", phase]


def resolved(arguments):
    """The phase, the decoding and the run settings that `train ARGUMENTS` resolves."""
    from sed.cli.train import read_phase

    return read_phase(parsed(["--print_config=true", *arguments]))
