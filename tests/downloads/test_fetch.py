"""Fetching ahead. How a single file is found and verified is in test_weights.py."""

import pytest

from sed.cli import fetch as command
from sed.cli.main import run_command
from sed.download.http import download
from sed.errors import UserError

FILES = {
    "yamnet": ["yamnet.h5", "yamnet_class_map.csv"],
    "BEATs": ["BEATs_strong_1.pt", "class_labels_indices_strong.csv"],
    "frame_mn06": ["frame_mn06_strong_1.pt", "class_labels_indices_strong.csv"],
    "whisper": ["openai/whisper-tiny/model.safetensors"],
}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    monkeypatch.setenv("SED_OFFLINE", "1")
    monkeypatch.setenv("SED_WEIGHTS", str(tmp_path / "weights"))


def test_the_folder_then_serves_a_machine_without_a_network(server, monkeypatch, tmp_path, capsys):
    def from_loopback(file):
        return download(f"{server.url}/{file.name}", tmp_path / "cache" / file.name)

    out, expected = tmp_path / "weights", sorted({n for names in FILES.values() for n in names})
    with monkeypatch.context() as patch:
        patch.setattr(command, "fetch", from_loopback)
        run_command(["fetch", *FILES, "--out", str(out)])
    assert len(server.starts) == len(expected)
    printed = capsys.readouterr().out
    run_command(["fetch", *FILES, "--out", str(out)])  # Each file is now copied onto itself.
    assert capsys.readouterr().out == printed
    files = {str(p.relative_to(out)): p.read_bytes() for p in out.rglob("*") if p.is_file()}
    assert files == dict.fromkeys(expected, server.body)


@pytest.mark.parametrize(
    ("names", "message"),
    [(["yamnet", "conv"], "conv has no published weights: .*passt"), (["beats"], "SED_OFFLINE")],
)
def test_what_cannot_be_fetched_is_named(names, message):
    with pytest.raises(UserError, match=message):
        run_command(["fetch", *names])
