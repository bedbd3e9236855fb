"""Model folders with seeded weights, for tests of what does not depend on training."""

import pinned
import torch
from support import PITCHES

from sed.config import Decoding, System
from sed.models.network import Network
from sed.models.weights import write_weights
from sed.runtime.model_card import MODEL_WEIGHTS, ModelCard
from sed.runtime.postprocessing import PostProcessing


def untrained_model(folder, **settings):
    """It has no graph yet."""
    settings, classes = pinned.SMALL | settings, tuple(PITCHES)
    system, decoding = System.of(settings), Decoding.of(settings)
    state = Network(system, classes).state_dict()
    weights = pinned.seeded_weights({name: value.shape for name, value in state.items()})
    folder.mkdir(parents=True, exist_ok=True)
    write_weights(folder / MODEL_WEIGHTS, {k: torch.from_numpy(v) for k, v in weights.items()})
    ModelCard(classes, system, decoding, PostProcessing.fixed(decoding, classes), {}).write(folder)
    return folder
