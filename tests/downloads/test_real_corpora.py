"""NIPS4Bplus and SPRSound, from their archives on a loopback server to data folders."""

import io
import json
import runpy
import struct
import sys
import tarfile
import zipfile

import numpy as np
import pytest
import soundfile
from support import ROOT

from sed.cli.main import run_command
from sed.formats.datadir import read_data_folder
from sed.scoring import Reference, evaluate


def wav(seed):
    """As in SPRSound, the header states four bytes a frame for 16-bit mono."""
    noise, content = np.random.default_rng(seed).uniform(-0.1, 0.1, 8000), io.BytesIO()
    soundfile.write(content, noise, 8000, format="WAV")
    return content.getvalue()[:32] + struct.pack("<H", 4) + content.getvalue()[34:]


def tarred(files):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz") as archive:
        for name, data in files.items():
            (member := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return content.getvalue()


def zipped(files):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


@pytest.fixture
def prepared(server, tmp_path, monkeypatch):
    def prepare(corpus, *archives):
        local, downloads = ROOT / "egs" / corpus / "local", str(tmp_path / "downloads")
        server.replies = [(200, {}, archive) for archive in archives]
        monkeypatch.setattr(sys, "argv", ["download.py", downloads, "--mirror", server.url])
        runpy.run_path(str(local / "download.py"))["main"]()
        places = ["--downloads", downloads, "--datadir", str(tmp_path / "data")]
        run_command(["prepare", "--script", str(local / "prepare.py"), *places])
        return {
            one.parent.name: read_data_folder(one.parent) for one in tmp_path.glob("data/*/wav.scp")
        }

    return prepare


def test_nips4b_tells_silence_from_no_labels_and_leaves_unknown_spans_unscored(prepared):
    tables = dict.fromkeys(range(1, 11), "0.1,0.2,Wren_song\r\n") | {11: "\r\n", 12: ""}
    tables[500] = "0.1,0.2,Wren_song\r\n0.25,0.35,Unknown\r\n0.7,0.1,Human\r\n"
    name = "NIPS4B_BIRD_CHALLENGE_TRAIN_TEST_WAV/train/nips4b_birds_trainfile{:03}.wav".format
    labels = {
        f"temporal_annotations_nips4b/annotation_train{n:03}.csv": t for n, t in tables.items()
    }
    sets = prepared("nips4b", tarred({name(n): wav(n) for n in (*tables, 13)}), zipped(labels))
    assert len(sets["train"].audio) + len(sets["dev"].audio) == 11
    assert len(sets["train_unlabelled"].audio) == 2
    test = sets["test"]
    reference = Reference(test.events, test.durations, test.classes, test.annotated)
    assert test.classes == ("Wren_song",) and list(test.durations.values()) == [1]
    for onset, precision in (0.4, 1), (0.7, 0.5):  # In the unknown span, and in the speech.
        found = test.events.loc[[0, 0]].assign(onset=[0.1, onset], offset=[0.3, onset + 0.1])
        assert evaluate(reference, found)["event_precision"] == precision


def test_sprsound_holds_out_patients_and_leaves_out_poor_recordings(prepared):
    files, events = {}, [{"start": "100", "end": "650", "type": "Wheeze"}]
    for n in range(25):
        audio, labels = (
            ("train_wav", "train_json") if n < 22 else ("test_wav", "test_json/inter_test_json")
        )
        name, quality = f"{n // 2}_4.1_0_p1_{n}", "Poor Quality" if n == 24 else "CAS"
        document = {"record_annotation": quality, "event_annotation": events}
        files[f"SPRSound-45b0d5d/{audio}/{name}.wav"] = wav(n)
        files[f"SPRSound-45b0d5d/{labels}/{name}.json"] = json.dumps(document).encode()
    sets = prepared("sprsound", tarred(files))
    train, dev = ({name.split("_")[0] for name in sets[one].audio} for one in ("train", "dev"))
    assert dev and not train & dev and len(train | dev) == 11
    assert list(sets["inter"].durations.values()) == [1, 1]
    given = sets["inter"].segments[["onset", "offset", "event_label"]]
    assert given.to_numpy().tolist() == [[0.1, 0.65, "Wheeze"]] * 2
