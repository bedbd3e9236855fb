"""The exported model: model.json and model.safetensors, complete in themselves, and a graph.

An ensemble has, in place of the weights, a model folder for each member.
"""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Self

from sed.cache import code_identity, digest, file_identity
from sed.config import Decoding, System
from sed.config.parts import OWN_FOLDERS, source_files
from sed.config.resolution import package_keys
from sed.errors import UserError
from sed.files import check_version, read_json, write_json
from sed.runtime.postprocessing import PostProcessing, Rule

FORMAT_VERSION = 2
MODEL_CARD = "model.json"
MODEL_WEIGHTS = "model.safetensors"
MODEL_GRAPH = "model.onnx"
HISTORY = "heard.json"
MEMBERS = "members"
ENSEMBLE_KEYS = ("method", "tasks", "sample_rate", "window_seconds", "hop_seconds", "frame_seconds")
CODE = "code"


@dataclass(frozen=True)
class ModelCard:
    classes: tuple[str, ...]
    system: System
    decoding: Decoding
    postprocessing: PostProcessing
    provenance: dict[str, Any]
    members: int = 0
    """Those of an ensemble, whose `system` says only how it cuts the audio."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / MODEL_CARD
        contents = MODEL_WEIGHTS, MODEL_GRAPH, MEMBERS
        if not (path.is_file() and any((folder / name).exists() for name in contents)):
            raise UserError(
                f"{folder} is not a model folder, with {MODEL_CARD} and {MODEL_WEIGHTS}: "
                "`./run.sh --stage 5` makes one, as exp/<tag>/model"
            )
        content = read_json(path)
        try:
            check_version(path, content.get("format_version"), FORMAT_VERSION)
            system = System.stored(content["system"])
            _refuse_unknown_keys(content, system)
            rules = {
                label: Rule(**content["postprocessing"][label]) for label in content["classes"]
            }
            decoding = Decoding.of(content["decoding"])
            rest = content["provenance"], content.get("members", 0)
            return cls(tuple(rules), system, decoding, PostProcessing(rules), *rest)
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}): export the model again") from error
        except LookupError as error:
            raise UserError(
                f"{path} has {error}, which this release does not know: upgrade sed-recipes"
            ) from error

    def as_json(self) -> dict[str, Any]:
        system = self.system.as_json()
        return {
            "format_version": FORMAT_VERSION,
            "classes": list(self.classes),
            "system": {key: system[key] for key in ENSEMBLE_KEYS} if self.members else system,
            "decoding": self.decoding.as_json(),
            "postprocessing": {
                label: {key: value for key, value in asdict(rule).items() if value != {}}
                for label, rule in self.postprocessing.by_class.items()
            },
            "provenance": self.provenance,
        } | ({"members": self.members} if self.members else {})

    def write(self, folder: Path) -> None:
        write_json(folder / MODEL_CARD, self.as_json())


def _refuse_unknown_keys(content: dict[str, Any], system: System) -> None:
    """A key that is passed over could be one that changes what the model detects."""
    unknown = content.keys() - {"format_version", *(field.name for field in fields(ModelCard))}
    unknown |= set().union(*content["postprocessing"].values()) - {f.name for f in fields(Rule)}
    if not system.user_parts:  # Their keys are known only once their code is imported.
        unknown |= system.options.keys() - package_keys().keys()
    if not Decoding.of(content["decoding"]).user_parts:
        unknown |= content["decoding"].keys() - Decoding().as_json().keys()
    if unknown:
        raise LookupError(f"the key {min(unknown)}")


def member_folders(folder: Path, count: int) -> list[Path]:
    return [folder / MEMBERS / str(number + 1) for number in range(count)]


def networks_in(folder: Path) -> list[Path]:
    """The model folders that hold the weights: its own, or those of an ensemble's members."""
    if (folder / MODEL_WEIGHTS).is_file() or (folder / MODEL_GRAPH).is_file():
        return [folder]
    members = member_folders(folder, ModelCard.read(folder).members)
    return [network for member in members for network in networks_in(member)]


def model_fingerprint(folder: Path, with_graph: bool = False) -> str:
    if (networks := networks_in(folder)) != [folder]:
        members = [model_fingerprint(network, with_graph) for network in networks]
        return digest([file_identity(folder / MODEL_CARD), members])
    graph = [MODEL_GRAPH] if with_graph or not (folder / MODEL_WEIGHTS).is_file() else []
    files = (folder / name for name in (MODEL_CARD, MODEL_WEIGHTS, *graph))
    return digest([file_identity(file) for file in files if file.is_file()])


def outputs_fingerprint(folder: Path) -> str:
    """Of all that decides the model's scores, which its thresholds and filters do not."""
    card = ModelCard.read(folder)
    decoding = card.decoding.before_postprocessing()
    files = [folder / name for name in (MODEL_WEIGHTS, MODEL_GRAPH)]
    contents = [file_identity(file) for file in files if file.is_file()]
    contents += code_identity(folder / CODE).values()
    members = list(map(outputs_fingerprint, member_folders(folder, card.members)))
    return digest([card.classes, card.system.as_json(), decoding, contents, members])


def copy_code(parts: Sequence[str], model: Path) -> None:
    """Copy what these parts need of a recipe's `local/`. Installed modules stay so."""
    for file, root in source_files(parts).items():
        if root.name in OWN_FOLDERS:
            (target := model / CODE / file.relative_to(root)).parent.mkdir(
                parents=True, exist_ok=True
            )
            shutil.copyfile(file, target)


def allow_parts(parts: Sequence[str], model: Path, trusted: bool) -> None:
    """Let these of the model's own parts be imported, or refuse."""
    if parts and not trusted:
        raise UserError(
            f"{model} needs the code of {', '.join(parts)}: if you trust that code, "
            "add --trust_code true (in Python, trust_code=True)"
        )
    sys.path[:0] = [str((model / CODE).resolve())] * bool(parts)


def allow_code(system: System, model: Path, trusted: bool) -> None:
    """Let the network be built, or refuse."""
    if not system.user_parts:
        return
    allow_parts(system.user_parts, model, trusted)
    if unknown := system.options.keys() - System.among(system.as_json()).options.keys():
        raise UserError(f"{model} sets {min(unknown)}, which its parts' code no longer has")
