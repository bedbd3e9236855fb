"""The exported model: model.json and model.safetensors, complete in themselves."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from sed.config import Decoding, System
from sed.errors import UserError
from sed.formats.files import check_version, digest, file_digest, read_json, write_json
from sed.runtime.postprocessing import PostProcessing, Rule

FORMAT_VERSION = 1
MODEL_CARD = "model.json"
MODEL_WEIGHTS = "model.safetensors"


@dataclass(frozen=True)
class ModelCard:
    classes: tuple[str, ...]
    system: System
    decoding: Decoding
    postprocessing: PostProcessing
    provenance: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MODEL_CARD
        if not (path.is_file() and (folder / MODEL_WEIGHTS).is_file()):
            raise UserError(
                f"{folder} is not a model folder, with {MODEL_CARD} and {MODEL_WEIGHTS}: "
                "`./run.sh --stage 5` makes one, as exp/<tag>/model"
            )
        content = read_json(path)
        try:
            check_version(path, content.get("format_version"), FORMAT_VERSION)
            rules = {
                label: Rule(**content["postprocessing"][label]) for label in content["classes"]
            }
            return cls(
                tuple(content["classes"]),
                System.of(content["system"]),
                Decoding.of(content["decoding"]),
                PostProcessing(rules),
                content["provenance"],
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}): export the model again") from error

    def write(self, folder: Path) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "classes": self.classes,
            "system": self.system.as_json(),
            "decoding": self.decoding.as_json(),
            "postprocessing": asdict(self.postprocessing)["by_class"],
            "provenance": self.provenance,
        }
        write_json(folder / MODEL_CARD, content)


def model_fingerprint(folder: Path) -> str:
    return digest([file_digest(folder / name) for name in (MODEL_CARD, MODEL_WEIGHTS)])
