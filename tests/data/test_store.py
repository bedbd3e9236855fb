import os

import h5py
import numpy as np
import pytest
import soundfile
import torch
from support import RATE, built, dump, random_clips, tones, train_arguments, write_set

from sed.config import System
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, read_data_folder, write_data_folder
from sed.models.front_ends.plain import PlainFrontEnd
from sed.objectives.base import StepOutputs


def store_of(root, name="train", rate=RATE):
    return AudioStore(read_data_folder(root / "data" / name), root / "dump", rate)


def write_audio_set(root, audio, seconds):
    write_data_folder(DataFolder(root / "data/train", audio, dict.fromkeys(audio, seconds), ("a",)))


def test_a_burst_falls_on_the_same_frames_at_every_rate(tmp_path):
    audio = {}
    for rate in 8000, 16000, 44100, 192000:
        for channels in 1, 2:
            source = audio[f"{rate}-{channels}"] = AudioSource(tmp_path / f"{rate}-{channels}.wav")
            soundfile.write(
                source.path, np.tile(tones([(2, 3, "low")], 4, rate), (channels, 1)).T, rate
            )
    write_audio_set(tmp_path, audio, 4.0)
    dump(tmp_path, 16000)
    store, front_end = store_of(tmp_path, rate=16000), PlainFrontEnd(System(window_seconds=4))
    for name in audio:
        loudest = front_end(torch.from_numpy(store.read(name))[None])[0].amax(0)
        assert (loudest > loudest.max() - 0.5).nonzero()[:, 0].tolist() == list(range(50, 76))


def test_changed_audio_is_dumped_again_and_touched_audio_is_not(tmp_path):
    write_set(tmp_path / "data/train", random_clips(3, 0))
    dump(tmp_path)
    before, path = store_of(tmp_path).sample_hashes, next((tmp_path / "audio").iterdir())
    os.utime(path, (1, 1))
    assert store_of(tmp_path).sample_hashes == before
    soundfile.write(path, np.zeros(20480), RATE)
    os.utime(path, (1, 1))
    with pytest.raises(UserError, match="--stage 1"):
        store_of(tmp_path)
    dump(tmp_path)
    assert store_of(tmp_path).sample_hashes != before
    assert not store_of(tmp_path).read(path.name).any()
    assert len(list((tmp_path / "dump").rglob("*.h5"))) == 1


def test_hdf5_at_the_right_rate_is_read_in_place(tmp_path):
    samples = tones([], 60)
    with h5py.File(tmp_path / "all.hdf5", "w") as file:
        file["P01_01"] = samples
    write_audio_set(tmp_path, {"video": AudioSource(tmp_path / "all.hdf5", "P01_01", RATE)}, 60.0)
    dump(tmp_path)
    store = store_of(tmp_path)
    assert np.array_equal(store.read("video", 1000, 1200), samples[1000:1200])
    assert store.shards[0].path.stat().st_size < samples.nbytes / 100


def test_nan_audio_is_named_and_leaves_no_shard(tmp_path):
    soundfile.write(tmp_path / "bad.wav", np.float32([0, np.nan] * 4000), RATE, "FLOAT")
    write_audio_set(tmp_path, {"bad": AudioSource(tmp_path / "bad.wav")}, 1.0)
    with pytest.raises(UserError, match=r"bad\.wav has NaN"):
        dump(tmp_path)
    assert not list((tmp_path / "dump").rglob("*.h5"))


def test_cached_features_equal_fresh_ones_beside_long_recordings(tmp_path):
    write_set(tmp_path / "data/train", random_clips(3, 0))
    write_set(tmp_path / "data/train_long", random_clips(1, 0), seconds=8)
    write_set(tmp_path / "data/dev", random_clips(2, 1))
    dump(tmp_path, 16000)
    settings = {
        "front_end": "whisper",
        "whisper_layers": 1,
        "pretrained": "random",
        "sample_rate": 16000,
    }
    arguments = train_arguments(
        tmp_path, tmp_path, batch=["train=2", "train_long=2"], mixup_rate=1, **settings
    )
    features = []
    for fast in True, False:
        _, task, batches = built([*arguments, f"--fast={fast}"])
        batch = batches[0, 0, 1]
        assert len(batch.waveforms) == 4 - 2 * fast
        features.append(StepOutputs(task.network, None, batch, 0).features)
    torch.testing.assert_close(*features, atol=4e-3, rtol=0)  # One step of float16.


def test_a_damaged_feature_cache_is_rebuilt(tmp_path):
    for name in "train", "dev":
        write_set(tmp_path / "data" / name, random_clips(4, len(name)))
    dump(tmp_path)
    before = built(train_arguments(tmp_path, tmp_path))[2][0, 0, 1].cached["mels"]
    caches = list(tmp_path.glob("dump/**/*.*.h5"))
    assert caches
    for cache in caches:
        with cache.open("r+b") as file:
            file.seek(cache.stat().st_size // 2)
            file.write(bytes(4096))
    assert torch.equal(
        built(train_arguments(tmp_path, tmp_path))[2][0, 0, 1].cached["mels"], before
    )
