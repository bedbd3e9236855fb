"""Copying the template recipe, and setting values in its configs."""

import re
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import sed
from sed.errors import UserError
from sed.formats.files import write_text
from sed.preparation.own.fitting import Choice

EVENT_METHODS = ("diffsed", "jitter_diffsed")  # They learn from onsets and offsets only.
LINKS = ("path.sh", "cmd.sh", "utils")
SETTING = re.compile(r"^(\w+):[ \t]*([^#\n]*?)([ \t]+#.*)?$", re.MULTILINE)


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
    """Rewrite the settings that each method's common.yaml has, keeping its comments."""
    for config in recipe.glob("*/conf/*/common.yaml"):
        choices = {**small, **both} if config.parent.name == "small" else both
        write_text(config, _rewritten(config.read_text(encoding="utf-8"), choices, sets))


def as_yaml(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def fit_batch(line: str, sets: Collection[str]) -> str:
    """Share a batch such as `[train=12, train_weak=2]` among the sets that exist."""
    shares = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", line)}
    kept = {name: count for name, count in shares.items() if name in sets}
    # The best-labelled set takes the places of the absent ones.
    first = "train" if "train" in sets else "train_weak"
    kept[first] = kept.get(first, 0) + sum(shares.values()) - sum(kept.values())
    return "[" + ", ".join(f"{name}={count}" for name, count in kept.items()) + "]"


def _rewritten(text: str, choices: Mapping[str, Choice], sets: Collection[str]) -> str:
    def rewrite(line: re.Match[str]) -> str:
        name, value, comment = line.groups("")
        if name == "batch":
            return f"{name}: {fit_batch(value, sets)}{comment}"
        return f"{name}: {as_yaml(choices[name].value)}{comment}" if name in choices else line[0]

    return SETTING.sub(rewrite, text)


def _copy_template(draft: Path, leave_out: Collection[str]) -> None:
    package = Path(sed.__file__).parent
    root = package / "bundled" if (package / "bundled").is_dir() else package.parent
    template = root / "egs" / "TEMPLATE"
    if not methods(template):
        raise UserError(f"{template} is absent or incomplete: install sed-recipes again")
    unwanted = {"__pycache__", "exp", "data", "dump", "downloads", *leave_out}
    for source, target in (template, draft), (root / "utils", draft / "utils"):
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
