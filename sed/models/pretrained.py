"""Fetching published weights and loading them strictly. A failure never leaves random ones."""

import logging
from pathlib import Path
from urllib.parse import urlparse

import torch
from safetensors.torch import load_file

from sed.errors import UserError
from sed.formats.download import download
from sed.formats.files import digest, lock_for
from sed.models.encoders import ResNetEncoder
from sed.models.network import Network
from sed.models.passt import Passt
from sed.models.whisper import WhisperFrontEnd

log = logging.getLogger(__name__)

PASST_ADDRESS = (
    "https://github.com/kkoutini/PaSST/releases/download/v0.0.1-audioset/"
    "passt-s-f128-p16-s10-ap.476-swa.pt"
)
HUB_MODELS = {WhisperFrontEnd: "openai/whisper-tiny", ResNetEncoder: "timm/resnet50.a1_in1k"}


def load_pretrained(network: Network, source: str) -> None:
    """`source` is `public`, `random`, a file or an address."""
    for part in network.front_end, network.encoder:
        if source == "random" or not isinstance(part, Passt | WhisperFrontEnd | ResNetEncoder):
            continue
        path = _public_file(type(part)) if source == "public" else _given_file(source)
        try:
            if path.suffix == ".safetensors":
                part.load_public(load_file(path))
            else:
                part.load_public(torch.load(path, map_location="cpu", weights_only=True))
        except Exception as error:
            cause = " ".join(str(error).split())[:300]
            raise UserError(
                f"{path} does not hold {type(part).__name__}'s weights: {cause}"
            ) from error
        log.info("Loaded %s from %s", type(part).__name__, path)


def _public_file(kind: type) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        if kind is Passt:
            return _given_file(PASST_ADDRESS)
        return Path(hf_hub_download(HUB_MODELS[kind], "model.safetensors"))
    except (UserError, OSError) as error:
        raise UserError(
            f"cannot fetch the public weights ({str(error).splitlines()[0]}); "
            'download them elsewhere and add --train_args "--pretrained FILE"'
        ) from error


def _given_file(source: str) -> Path:
    address = urlparse(source)
    if address.scheme in ("http", "https"):
        folder = Path(torch.hub.get_dir(), "sed-recipes", digest(source))
        with lock_for(folder):  # Every process of a training asks at once.
            return download(source, folder / Path(address.path).name)
    if not Path(source).is_file():
        raise UserError(f"pretrained is {source}: give public, random, an address or a file")
    return Path(source)
