"""Parts: the classes that a config names, by a short name or as `package.module:Class`."""

import ast
import importlib.util
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from sed import __version__
from sed.cache import digest, recall, remember
from sed.config import fields
from sed.config.fields import Key, Settings, keys_of
from sed.errors import UserError

PACKAGE = Path(__file__).parents[1]
PART_FILES = (
    *("models/**/*.py", "objectives/*.py", "data/augmentations/*.py"),
    *("data/samplers.py", "training/optimisers.py"),
)
TORCH_OPTIMISER = re.compile(r"torch\.optim[\w.]*:\w+")
DECLARATIONS = ("kind", "name", "defaults", "Options")
OWN_FOLDERS = ("local", "code")
USER_PART = re.compile(r"[\w.]+:\w+")


class Part:
    """The base of all that a config can name, from encoders to schedules."""

    kind: ClassVar[str]
    name: ClassVar[str]
    """The short name of a built-in part."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Other keys that choosing this part sets, unless the same file or command sets them too."""
    options: Any
    """An instance of `Options`."""

    class Options(Settings):
        """The part's own keys. Those of its base classes come with them."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__module__.startswith("sed."):  # The package's own parts say what they inherit.
            return
        theirs = (base.Options for base in cls.__bases__ if issubclass(base, Part))
        if lacking := [one for one in theirs if keys_of(one) and not issubclass(cls.Options, one)]:
            body = {"__module__": cls.__module__, "__qualname__": f"{cls.__qualname__}.Options"}
            cls.Options = type("Options", (cls.Options, *lacking), body)  # type: ignore[misc,assignment]


def declaration(kinds: tuple[str, ...], name: str, choices: tuple[str, ...] = ()) -> type[Part]:
    """What the part declares. A built-in part's file is not imported for this; a user's is."""
    if ":" in name:
        part = user_part(name)
        if getattr(part, "kind", None) not in kinds:
            raise UserError(f"{name} is no {kinds[0]}: derive it from that kind's base class")
        return part
    for part in built_in(*kinds):
        if part.name == name:
            return part
    names = ", ".join([*choices, *(part.name for part in built_in(*kinds))])
    raise UserError(f"there is no {kinds[0]} {name!r}: choose from {names}, or give module:Class")


def part_class(name: str, *kinds: str) -> Any:
    part = declaration(kinds, name)
    if ":" in name:
        return _imported(name)
    return getattr(importlib.import_module(part.__module__), part.__name__)


def named_by(key: Key, value: Any) -> list[str]:
    """The parts that a key's value names. A weight may follow a name, after `=`."""
    entries = (value if key.several else [value]) if key.parts else []
    names = [entry.partition("=")[0] for entry in entries]
    return [name for name in names if name not in key.choices]


def chosen(
    group: Settings, values: Mapping[str, Any], within: tuple[type[Part], ...] = ()
) -> Iterator[tuple[str, type[Part]]]:
    """The parts that `group` names, and those that their options name in turn."""
    for key in keys_of(type(group)):
        for name in named_by(key, getattr(group, key.name)):
            part = declaration(key.parts, name, key.choices)
            if part in within:
                raise UserError(f"{key.name} cannot be {name}, which needs a {key.name} itself")
            yield name, part
            yield from chosen(part.Options.of(values), values, (*within, part))


def options_of(group: Settings, values: Mapping[str, Any]) -> dict[str, Any]:
    """Every option of the parts that `group` names, from `values` or by default."""
    options: dict[str, Any] = {}
    for _, part in chosen(group, values):
        options |= part.Options.of({**values, **options}).as_json()
    return options


def user_part(name: str) -> type[Part]:
    """A plain torch optimiser is declared by the base `Optimiser`; torch's own without torch."""
    if TORCH_OPTIMISER.fullmatch(name) or hasattr(_imported(name), "add_param_group"):
        return _outline("Optimiser")
    if not issubclass(part := _imported(name), Part):
        raise UserError(f"{name} is no part: see docs/extending.md for the bases")
    return part


@cache
def _imported(name: str) -> Any:
    if not USER_PART.fullmatch(name):
        raise UserError(f"{name} names no part: write package.module:Class")
    module, _, attribute = name.partition(":")
    # A stage runs in its method's folder, and `local/` is the method's or the corpus's.
    folders = [str(Path(folder).resolve()) for folder in ("local", "../local")]
    sys.path.extend(folder for folder in folders if folder not in sys.path)
    try:
        part = getattr(importlib.import_module(module), attribute, None)
    except ModuleNotFoundError as error:
        raise UserError(
            f"cannot import {name} ({error}): put its file in the recipe's local/, or install it"
        ) from error
    if not isinstance(part, type):
        raise UserError(f"{module} has no part {attribute}: see docs/extending.md for the bases")
    return part


def source_files(parts: Iterable[str]) -> dict[Path, Path]:
    """The modules of a user's parts and those that they import, each with its root on the path.

    Imports are followed into a recipe's `local/`, a model's `code/` and the part's own package.
    """
    own = (part for part in parts if not TORCH_OPTIMISER.fullmatch(part))
    modules = [part.partition(":")[0] for part in own if user_part(part)]
    own_folders = [Path(entry) for entry in sys.path if Path(entry).name in OWN_FOLDERS]
    found: dict[Path, Path] = {}

    def add(module: str, roots: list[Path]) -> None:
        steps = module.split(".")
        names = [Path(*steps[:depth]) for depth in range(1, len(steps) + 1)]
        for root, name in product(roots, names):
            for file in root / name / "__init__.py", root / f"{name}.py":
                if file.is_file() and file not in found:
                    found[file] = root
                    for other in _imports(file, ".".join(file.relative_to(root).parent.parts)):
                        is_own = other.partition(".")[0] == steps[0]
                        add(other, [root] * is_own + own_folders)

    for module in modules:
        file = Path(sys.modules[module].__file__ or "")
        add(module, [file.parents[module.count(".") + (file.name == "__init__.py")]])
    return found


def _imports(file: Path, package: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


def code_digest(parts: Iterable[str]) -> str:
    """Of the code of a user's parts. Its comments and its layout do not count."""
    return digest(sorted(ast.unparse(ast.parse(file.read_bytes())) for file in source_files(parts)))


@cache
def built_in(*kinds: str) -> list[type[Part]]:
    """The package's own parts of these kinds, or of all, without their code."""
    outlines = [_outline(name) for name, found in _classes().items() if "name" in found.body]
    return [part for kind in kinds for part in outlines if part.kind == kind] if kinds else outlines


class _Declared(NamedTuple):
    module: str
    bases: list[str]
    doc: str | None
    body: dict[str, str]


@cache
def _classes() -> dict[str, _Declared]:
    """Those in the parts' files. Like bytecode, they are remembered until a file changes."""
    files = [file for pattern in PART_FILES for file in sorted(PACKAGE.glob(pattern))]
    states = [(str(file), (status := file.stat()).st_size, status.st_ctime_ns) for file in files]
    if not (known := recall(key := digest([__version__, DECLARATIONS, states]))):
        found = {
            node.name: _Declared(
                ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts),
                list(map(ast.unparse, node.bases)),
                ast.get_docstring(node),
                {name: ast.unparse(statement) for name, statement in _body(node).items()},
            )
            for file in files
            for node in ast.parse(file.read_bytes()).body
            if isinstance(node, ast.ClassDef)
        }
        remember(key, known := json.dumps(found).encode())
    return {name: _Declared(*values) for name, values in json.loads(known).items()}


def _body(node: ast.ClassDef) -> dict[str, ast.stmt]:
    """The statements of a class that are among the `DECLARATIONS`."""
    found: dict[str, ast.stmt] = {}
    for statement in node.body:
        match statement:
            case (
                ast.ClassDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr())
            ) if name in DECLARATIONS:
                found[name] = statement
    return found


@cache
def _outline(name: str) -> type[Part]:
    """A class of the package with its declarations alone.

    Importing its file would import torch, which `--help`, the dump and the light install must do
    without. So a declaration may use only literals, its bases and what `sed.config.fields` has.
    """
    module, names, doc, body = _classes()[name]
    bases = {base: _outline(base) for base in names if base in _classes()}
    declared = {"__module__": module, "__doc__": doc}
    exec("\n".join(body.values()), vars(fields) | bases, declared)
    return type(name, tuple(bases.values()) or (Part,), declared)
