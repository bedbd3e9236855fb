"""Settings on the command line: `--config FILE`, `--KEY VALUE` and `--PHASE.KEY VALUE`."""

import argparse
import textwrap
from collections.abc import Collection, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from sed.cli.options import Parser, boolean, positive_int
from sed.config import ALL_GROUPS, Decoding, Settings
from sed.config.fields import keys_of
from sed.config.files import (
    COMMON,
    DECODE,
    Layer,
    as_yaml,
    flow,
    layers_of,
    phase_name,
    preset_layers,
)
from sed.config.parts import Part
from sed.config.resolution import Resolved, described, keys_with, resolve, sections, user_parts
from sed.errors import UserError

COMMAND_LINE = "the command line"


def add_settings(parser: Parser, groups: Sequence[type[Settings]] = ALL_GROUPS) -> None:
    parser.add_argument(
        "--config", type=Path, action="append", default=[], help="flat YAML; later files win"
    )
    parser.add_argument(
        "--print_config",
        type=boolean,
        nargs="?",
        const=True,
        action=_Instead,
        help="only print the settings, and where each came from",
    )
    parser.describe_rest = partial(_help, groups)


class _Instead(argparse.Action):
    """Like --help, it makes the command's required options needless."""

    def __call__(self, parser: Any, options: Any, value: Any, _: object = None) -> None:
        setattr(options, self.dest, value)
        for action in parser._actions if value else ():
            action.required = False


def read_settings(
    options: argparse.Namespace,
    groups: Sequence[type[Settings]] = ALL_GROUPS,
    first: Sequence[Layer] = (),
    second: Sequence[Layer] = (),
) -> Resolved:
    """The values of `first`, the files, `second` and the command line. Later ones win.

    `first` and `second` are training's, so they may have keys of other groups.
    """
    for path in options.config:
        if path.name == DECODE:
            _refuse_conflicts(path.with_name(COMMON), path)
    files = [layer for path in options.config for layer in layers_of(path)]
    typed = typed_layers(options.rest)
    ours = [typed[name] for name in ("", options.phase) if name in typed]
    if groups == ALL_GROUPS:
        keys = keys_with(_own_parts(options.config, options.rest))
    else:
        keys = {key.name: key for group in groups for key in keys_of(group)}
        for part in user_parts(_with_keys([*first, *files, *second, *ours], keys)).values():
            keys |= {key.name: key for key in keys_of(part.Options)}
    resolve(list(typed.values()), keys)  # Another phase's mistake is found now, not in its turn.
    return resolve([*_with_keys(first, keys), *files, *_with_keys(second, keys), *ours], keys)


def _with_keys(layers: Sequence[Layer], keys: Collection[str]) -> list[Layer]:
    return [Layer(origin, {k: words[k] for k in words if k in keys}) for origin, words in layers]


def _refuse_conflicts(common: Path, decode: Path) -> None:
    """A key of the preset's own common.yaml would else be overridden unremarked."""
    if not common.exists():
        return
    ours = layers_of(common)[-1].words
    theirs = {key: layer for layer in layers_of(decode) for key in layer.words}
    for key in keys_of(Decoding):
        words, layer = ours.get(key.name), theirs.get(key.name)
        if words and layer and key.parse(words) != key.parse(layer.words[key.name]):
            raise UserError(
                f"{key.name} has one value in {common} and another in {layer.origin}: "
                f"set it in {decode} alone"
            )


def typed_layers(words: Sequence[str], origin: str = COMMAND_LINE) -> dict[str, Layer]:
    """By phase; the keys for all phases are under the empty name."""
    layers: dict[str, Layer] = {}
    values: list[str] | None = None
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            phase, _, key = name.replace("-", "_").rpartition(".")
            layer = layers.setdefault(phase and phase_name(phase), Layer(origin, {}))
            values = layer.words[key] = [value] if equals else []
        elif values is None:
            raise UserError(f"expected an option, not {word!r} (see --help)")
        else:
            values.append(word)
    return layers


def print_settings(values: dict[str, Any], resolved: Resolved) -> None:
    print(as_yaml(values, dict.fromkeys(values, "default") | resolved.origins), end="")


def _own_parts(configs: Sequence[Path], words: Sequence[str]) -> dict[str, type[Part]]:
    """Those of the whole preset, since `--train_args` gives every phase the options of each."""
    layers = [layer for path in configs for layer in layers_of(path)]
    for preset in {path.parent for path in configs if path.name == COMMON}:
        layers += [layer for chain in preset_layers(preset).values() for layer in chain]
    return user_parts([*layers, *typed_layers(words).values()])


def _help(groups: Sequence[type[Settings]], words: Sequence[str]) -> str:
    configs = [Path(value) for name, value in pairwise(words) if name == "--config"]
    own = _own_parts(configs, [word for word in words if word != "-h"])
    lines = []
    for title, keys in sections(groups, own):
        lines += ["", f"{title}:"]
        for key in keys:
            text = f"{described(key)} (default: {flow(key.default)})"
            first = f"  --{key.name:<21} "
            lines += textwrap.wrap(text, 100, initial_indent=first, subsequent_indent=" " * 26)
    return "\n".join(lines) + "\n"


def add_folders(parser: Parser) -> None:
    parser.add_argument("--datadir", type=Path, required=True, help="holds the data folders")
    parser.add_argument("--dumpdir", type=Path, required=True, help="holds their dumped audio")


def add_job_options(parser: Parser) -> None:
    parser.add_argument("--job", type=positive_int, default=1, help="this job's number, from 1")
    parser.add_argument("--num_jobs", type=positive_int, default=1, help="jobs that share the work")
