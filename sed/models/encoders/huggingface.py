"""Any audio model of Hugging Face's `transformers` that gives hidden states over time."""

import json
from pathlib import Path
from typing import Any

from torch import Tensor

from sed.config import Settings, System, setting
from sed.download.weights import PublishedFile, hub_file
from sed.errors import UserError
from sed.files import read_json
from sed.models.encoders.base import Encoded, Encoder, Features, located

WEIGHTS = "model.safetensors"


class HuggingFace(Encoder):
    """The model's own feature extractor runs on the CPU, inside `forward`, on augmented samples."""

    name = "huggingface"

    class Options(Settings):
        hub_model: str = setting("", "the model's name on the hub, or its folder")
        hub_layer: int = setting(-1, "the hidden state to read; -1 is the last", within=(-99, 99))
        hub_config: str = setting("", "filled in when training starts, to keep the model complete")

    def __init__(self, system: System) -> None:
        transformers = _transformers()
        stored = system.options["hub_config"] or self.looked_up(system)["hub_config"]
        about, preprocessing = json.loads(stored)
        kind = getattr(transformers, preprocessing["feature_extractor_type"])
        extractor = kind.from_dict(preprocessing)
        super().__init__(system, extractor.sampling_rate)
        # Its own masking would draw from NumPy, which a resumed run could not repeat.
        config = transformers.AutoConfig.for_model(**about | {"apply_spec_augment": False})
        self.extractor, self.width = extractor, config.hidden_size
        self.model = _encoder_of(transformers.AutoModel.from_config(config).float())
        # Some extractors pad to a fixed length, and AST's tokens are a grid of patches.
        self.padded_to: int | None = getattr(extractor, "n_samples", None)
        self.patches: tuple[int, int] | None = None
        if hasattr(config, "time_stride"):
            self.patches = self.model.embeddings.get_shape(config)
            self.bands, self.step_seconds = self.patches[0], 0.01 * config.time_stride
            self.padded_to = config.max_length * self.sample_rate // 100
        if self.padded_to and system.window_seconds * self.sample_rate > self.padded_to:
            raise UserError(
                f"hub_model takes window_seconds up to {self.padded_to / self.sample_rate:g}"
            )

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        samples = features["samples"][:, 0]
        inputs = self.extractor(
            list(samples.float().cpu().numpy()), sampling_rate=self.sample_rate, return_tensors="pt"
        )[self.extractor.model_input_names[0]]
        output = self.model(inputs.to(samples.device), output_hidden_states=True)
        states = [*output.hidden_states[:-1], output.last_hidden_state]
        if not -len(states) <= self.options.hub_layer < len(states) or states[-1].dim() != 3:
            raise UserError(
                f"hub_model has no sequence of states at hub_layer {self.options.hub_layer}"
            )
        tokens = states[self.options.hub_layer][:, :, None]
        if self.patches:
            bands, steps = self.patches
            tokens = tokens[:, -bands * steps :, 0].unflatten(1, self.patches).transpose(1, 2)
        filled = samples.shape[1] / (self.padded_to or samples.shape[1])
        return Encoded(tokens[:, : round(filled * tokens.shape[1])])

    @classmethod
    def looked_up(cls, system: System) -> dict[str, Any]:
        if system.options["hub_config"]:
            return {}
        files = (_file(system, name) for name in ("config.json", "preprocessor_config.json"))
        return {
            "hub_config": json.dumps([read_json(located(file)) for file in files], sort_keys=True)
        }

    @classmethod
    def published_for(cls, system: System) -> PublishedFile | Path:
        return _file(system, WEIGHTS)

    def load_published(self, path: Path) -> None:
        config = self.model.config
        whole, found = _transformers().AutoModel.from_pretrained(
            path.parent, config=config, output_loading_info=True
        )
        # The embedding of masked frames serves only the masking that is turned off.
        if lacking := [key for key in found["missing_keys"] if "masked_spec" not in key]:
            raise ValueError(f"it lacks {min(lacking)}")
        self.model.load_state_dict(_encoder_of(whole).state_dict())


def _encoder_of(model: Any) -> Any:
    return model.get_encoder() if model.config.is_encoder_decoder else model


def _file(system: System, name: str) -> PublishedFile | Path:
    if not (source := system.options["hub_model"]):
        raise UserError("encoder huggingface needs hub_model, such as facebook/wav2vec2-base-960h")
    if not (folder := Path(source).expanduser()).is_dir():
        return hub_file(source, name, "see the model's page")
    if not (folder / name).is_file():
        raise UserError(f"hub_model {folder} has no {name}: write it with save_pretrained")
    return folder / name


def _transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise UserError(
            "encoder huggingface needs transformers: pip install transformers"
        ) from error
    return transformers
