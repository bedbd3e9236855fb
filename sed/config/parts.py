"""Parts: the classes that a config names, by a short name or as `package.module:Class`."""

import ast
import importlib
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, ClassVar

from sed.config import fields
from sed.config.fields import Key, Settings, keys_of
from sed.errors import UserError

PACKAGE = Path(__file__).parents[1]
PART_FOLDERS = ("models", "objectives", "data/augmentations")
DECLARATIONS = ("kind", "name", "defaults", "Options")
USER_PART = re.compile(r"[\w.]+:\w+")


class Part:
    """The base of encoders, front ends, context networks, heads, objectives and augmentations."""

    kind: ClassVar[str]
    name: ClassVar[str]
    """The short name of a built-in part."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Other keys that choosing this part sets, unless the same file or command sets them too."""
    options: Any
    """An instance of `Options`."""

    class Options(Settings):
        """The part's own keys."""


def declaration(kinds: tuple[str, ...], name: str) -> type[Part]:
    """What the part declares. A built-in part's file is not imported for this; a user's is."""
    if ":" in name:
        part = user_part(name)
        if getattr(part, "kind", None) not in kinds:
            raise UserError(f"{name} is no {kinds[0]}: derive it from that kind's base class")
        return part
    for part in built_in(*kinds):
        if part.name == name:
            return part
    names = ", ".join(part.name for part in built_in(*kinds))
    raise UserError(f"there is no {kinds[0]} {name!r}: choose from {names}, or give module:Class")


def part_class(name: str, *kinds: str) -> Any:
    part = declaration(kinds, name)
    return part if ":" in name else getattr(importlib.import_module(part.__module__), part.__name__)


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
            part = declaration(key.parts, name)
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


@cache
def user_part(name: str) -> type[Part]:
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
    if not (isinstance(part, type) and issubclass(part, Part)):
        raise UserError(f"{module} has no part {attribute}: see docs/extending.md for the bases")
    return part


@cache
def built_in(*kinds: str) -> list[type[Part]]:
    """The package's own parts of these kinds, or of all, without their code."""
    outlines = [_outline(name) for name, (_, node) in _classes().items() if "name" in _body(node)]
    return [part for kind in kinds for part in outlines if part.kind == kind] if kinds else outlines


@cache
def _classes() -> dict[str, tuple[str, ast.ClassDef]]:
    files = (file for folder in PART_FOLDERS for file in sorted((PACKAGE / folder).rglob("*.py")))
    return {
        node.name: (".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts), node)
        for file in files
        for node in ast.parse(file.read_bytes()).body
        if isinstance(node, ast.ClassDef)
    }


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
    module, node = _classes()[name]
    bases = {b: _outline(b) for b in map(ast.unparse, node.bases) if b in _classes()}
    code = compile(ast.Module(list(_body(node).values()), []), module, "exec")
    declared = {"__module__": module, "__doc__": ast.get_docstring(node)}
    exec(code, vars(fields) | bases, declared)
    return type(name, tuple(bases.values()) or (Part,), declared)
