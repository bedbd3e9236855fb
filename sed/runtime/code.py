"""A user's own parts, in an exported model: their code goes with it, and runs only if trusted."""

import shutil
import sys
from pathlib import Path

from sed.config import System
from sed.errors import UserError

CODE = "code"


def copy_code(system: System, model: Path) -> None:
    """Copy the modules that were imported from a recipe's `local/`. Installed ones stay so."""
    if not system.user_parts:
        return
    for name, module in list(sys.modules.items()):
        source = Path(vars(module).get("__file__") or "")
        depth = name.count(".") + (source.name == "__init__.py")
        if source.suffix == ".py" and depth < len(source.parents) and name != "__main__":
            home = source.parents[depth]
            if home.name in ("local", CODE):
                (target := model / CODE / source.relative_to(home)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(source, target)


def allow_code(system: System, model: Path, trusted: bool) -> None:
    """Let the model's own parts be imported, or refuse."""
    if not system.user_parts:
        return
    if not trusted:
        raise UserError(
            f"{model} needs the code of {', '.join(system.user_parts)}: if you trust that code, "
            "add --trust_code true (in Python, trust_code=True)"
        )
    sys.path.insert(0, str((model / CODE).resolve()))
    if unknown := system.options.keys() - System.of(system.as_json()).options.keys():
        raise UserError(f"{model} sets {min(unknown)}, which its parts' code no longer has")
