"""Download published weights ahead, with the class lists of the ready-made models.

They go into the cache. For a machine without a network, add --out, copy that folder there, and set
SED_WEIGHTS to it.
"""

import argparse
import shutil
from pathlib import Path

from sed.cli.options import Parser
from sed.config.parts import built_in, part_class
from sed.download.weights import PublishedFile, fetch
from sed.errors import UserError
from sed.files import atomic_path
from sed.models.ready_made import READY_MADE


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("names", nargs="+", metavar="NAME", help="encoders, such as yamnet, beats or passt")
    add("--out", type=Path, metavar="DIR", help="also copy the files here, for SED_WEIGHTS")


def run(options: argparse.Namespace) -> None:
    files = [file for name in options.names for file in _files_of(name.lower())]
    for file in dict.fromkeys(files):
        path = fetch(file)
        if options.out:
            with atomic_path(target := options.out / file.name) as partial:
                shutil.copyfile(path, partial)
            path = target
        print(f"{path}\t{file.licence}")


def _files_of(name: str) -> list[PublishedFile]:
    if model := READY_MADE.get(name):
        return [model.weights, model.classes.file]
    encoders = {part.name: part_class(part.name, "encoder") for part in built_in("encoder")}
    published = {name: part.published for name, part in encoders.items() if part.published}
    if name not in published:
        raise UserError(f"{name} has no published weights: choose from {', '.join(published)}")
    return [published[name]]
