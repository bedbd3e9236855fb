"""Copying the template recipe, and setting values in its configs."""

import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sed
from sed.config.files import as_yaml, preset_layers
from sed.config.resolution import package_keys, resolve
from sed.config.training import fit_batch
from sed.errors import UserError
from sed.files import write_text
from sed.preparation.own.scale import Choice

EVENT_METHODS = ("diffsed", "jitter_diffsed")  # They learn from onsets and offsets only.
LINKS = ("path.sh", "cmd.sh", "utils")


def refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} already exists: choose another name for the new recipe")


@contextmanager
def new_recipe(folder: Path, strong: bool) -> Iterator[Path]:
    """Yield a hidden copy of the template, which becomes `folder` on success."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    beside = folder if folder.exists() else folder.parent
    with tempfile.TemporaryDirectory(prefix=".new-", dir=beside) as scratch:
        draft = Path(scratch, "recipe")
        _copy_template(draft, leave_out=() if strong else EVENT_METHODS)
        yield draft
        if beside == folder:  # It is empty, but may be someone's working directory.
            for entry in list(draft.iterdir()):
                entry.rename(folder / entry.name)
        else:
            draft.rename(folder)


def methods(recipe: Path) -> list[Path]:
    return sorted(script.parent for script in recipe.glob("*/run.sh"))


def configure(
    recipe: Path, small: Mapping[str, Choice], both: Mapping[str, Choice], sets: Collection[str]
) -> None:
    """Write each preset out in full, with no includes, so that no upgrade can change it."""
    for method in methods(recipe):
        for preset in (_bundled("egs") / "TEMPLATE" / method.name / "conf").iterdir():
            choices = {**small, **both} if preset.name == "small" else both
            for name, layers in preset_layers(preset).items():
                values = resolve(layers, package_keys()).values
                text = _fitted(Path(name).stem, values, choices, sets)
                write_text(method / "conf" / preset.name / name, text)


def _fitted(
    file: str, values: dict[str, Any], choices: Mapping[str, Choice], sets: Collection[str]
) -> str:
    """One file's text. The choice `max_steps` is a factor."""
    comments = {key: package_keys()[key].meaning for key in values}
    for name, choice in choices.items():
        where, _, key = name.rpartition(".")
        if where == file or name in values:
            values[key] = round(values[key] * choice.value) if name == "max_steps" else choice.value
            comments[key] = f"fitted: {choice.reason}"
    if "batch" in values:
        values["batch"] = fit_batch(values["batch"], sets)
    return as_yaml(values, comments)


def _bundled(name: str) -> Path:
    package = Path(sed.__file__).parent
    return (package / "bundled" if (package / "bundled").is_dir() else package.parent) / name


def _copy_template(draft: Path, leave_out: Collection[str]) -> None:
    template = _bundled("egs") / "TEMPLATE"
    if not methods(template):
        raise UserError(f"{template} is absent or incomplete: install sed-recipes again")
    unwanted = {"__pycache__", "conf", "exp", "data", "dump", "downloads", *leave_out}
    for source, target in (template, draft), (_bundled("utils"), draft / "utils"):
        for file in source.rglob("[!.]*"):
            relative = file.relative_to(source)
            if file.is_file() and not file.is_symlink() and unwanted.isdisjoint(relative.parts):
                (target / relative).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, target / relative)
    # A wheel keeps neither links nor modes.
    for method in methods(draft):
        for name in LINKS:
            (method / name).symlink_to(Path("..", name))
    for script in *draft.glob("*/run.sh"), *draft.glob("utils/*.sh"):
        mode = script.stat().st_mode
        script.chmod(mode | (mode & 0o444) >> 2)
    write_text(draft / "python.txt", f"{sys.executable}\n")
