import hashlib
import socket
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from huggingface_hub.errors import XetDownloadError

from sed.download.weights import PublishedFile, fetch, hub_file, resolve
from sed.errors import UserError

ON_HUB = hub_file("maker/tiny", "model.safetensors", "MIT")


def failing_hub(*arguments, **options):
    raise XetDownloadError("many\nlines")


@pytest.fixture(autouse=True)
def own(server, tmp_path, monkeypatch):
    """The user's folder of weights, on a machine with empty caches."""
    monkeypatch.delenv("SED_OFFLINE", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("SED_WEIGHTS", str(tmp_path / "own"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", server.url)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", failing_hub)
    (tmp_path / "own").mkdir()
    return tmp_path / "own"


@pytest.fixture
def file(server):
    sha256 = hashlib.sha256(server.body).hexdigest()
    return PublishedFile("net.pt", f"{server.url}/v1/net.pt", sha256, len(server.body), "MIT")


def test_many_callers_share_one_download_which_then_serves_offline(server, file, monkeypatch):
    server.delay = 0.1
    with ThreadPoolExecutor(4) as pool:
        (path,) = set(pool.map(fetch, [file] * 4))
    monkeypatch.setenv("SED_OFFLINE", "1")
    assert fetch(file) == path and path.name == "net.pt" and path.read_bytes() == server.body
    assert server.starts == [0]


def test_a_users_own_file_comes_first_whatever_its_hash(file, own):
    fetch(file)
    for wanted in file, ON_HUB:
        (own / wanted.name).parent.mkdir(parents=True, exist_ok=True)
        (own / wanted.name).write_text("converted")
        assert fetch(wanted) == own / wanted.name


def test_offline_names_the_file_the_address_and_both_mends(server, file, own, monkeypatch):
    monkeypatch.setenv("SED_OFFLINE", "1")
    for wanted in file, ON_HUB:
        with pytest.raises(UserError, match="unset SED_OFFLINE") as raised:
            fetch(wanted)
        assert wanted.url in str(raised.value) and str(own / wanted.name) in str(raised.value)
    assert not server.starts


@pytest.mark.parametrize("wrong", [{"sha256": "0" * 64}, {"size": 7}])
def test_a_wrong_download_is_not_cached(file, tmp_path, wrong):
    with pytest.raises(UserError, match=r"not (0{64}|7)\)"):
        fetch(replace(file, **wrong))
    assert not list(tmp_path.rglob("net.pt*"))


def test_an_unreachable_host_is_not_waited_for(server, file, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", address)
        for wanted in replace(file, url=f"{address}/net.pt"), ON_HUB:
            with pytest.raises(UserError, match=r"\(Connect(ion)?Error\).*save it as"):
                fetch(wanted)
    assert not server.pauses


def test_the_hubs_cache_serves_offline(tmp_path, monkeypatch):
    monkeypatch.setenv("SED_OFFLINE", "1")
    repo, commit = tmp_path / "hub/models--maker--tiny", "a" * 40
    cached = repo / "snapshots" / commit / "model.safetensors"
    for path in cached, repo / "refs/main":
        path.parent.mkdir(parents=True)
        path.write_text(commit)
    assert fetch(ON_HUB) == cached


def test_the_hubs_failures_become_one_line():
    with pytest.raises(UserError, match=r"^could not .*\(XetDownloadError\).*safetensors$"):
        fetch(ON_HUB)


def test_a_user_names_a_file_or_an_address(server, file, own):
    (own / "net.pt").write_text("another model")
    assert resolve(str(own / "net.pt")) == own / "net.pt"
    assert resolve(f"{file.url}?download=1").read_bytes() == server.body
    with pytest.raises(UserError, match="an address or a file"):
        resolve(str(own / "absent.pt"))
