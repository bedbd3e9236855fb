"""Audio files for tests: five seconds, with a tone that swells and fades from 2 s to 3 s."""

import shutil
import subprocess

import numpy as np
import pytest
import soundfile


def burst(rate, seconds=5):
    time = np.arange(seconds * rate) / rate
    return 0.5 * np.sin(2 * np.pi * 440 * time) * np.sin(np.pi * np.clip(time - 2, 0, 1))


def saved(path, samples=None, rate=44100, **options):
    soundfile.write(path, burst(rate) if samples is None else samples, rate, **options)
    return path


def ffmpeg(*arguments):
    """The program makes files that our readers did not write. Returns the last argument."""
    if not shutil.which("ffmpeg"):
        pytest.skip("ffmpeg is not installed")
    subprocess.run(["ffmpeg", "-v", "error", *arguments], check=True)
    return arguments[-1]
