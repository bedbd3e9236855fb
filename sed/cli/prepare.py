"""Write a corpus's data folders, from a script that says where its audio and labels are.

The script defines `read_corpus(folder) -> Corpus`. If it also defines `make_corpus(folder)`, that
is called first on the downloads folder, unless there is a --corpus.
"""

import os
import runpy
from argparse import Namespace
from pathlib import Path

from sed.cli import check
from sed.cli.options import Parser, boolean, positive_int
from sed.errors import UserError
from sed.files import write_text
from sed.formats.datadir import FOLDS
from sed.preparation.corpus import Corpus
from sed.preparation.saving import prepare


def add_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--script", type=Path, required=True, help="the corpus's local/prepare.py")
    add("--datadir", type=Path, required=True, help="where the sets are written")
    add("--corpus", help="the corpus on disk; only read, and remembered in DATADIR/corpus.txt")
    add("--downloads", type=Path, help="the corpus otherwise (default: downloads beside DATADIR)")
    add("--nj", type=positive_int, default=os.cpu_count() or 1, help="files probed at once")
    add("--force", type=boolean, default=False, help="true: move edited sets aside, and write anew")
    add("--check", type=boolean, default=False, help="true: then run `check` on DATADIR")


def run(options: Namespace) -> None:
    if not options.script.is_file():
        raise UserError(f"{options.script}: no such preparation script")
    script = runpy.run_path(str(options.script))
    if "read_corpus" not in script:
        raise UserError(f"{options.script} must define read_corpus(folder), returning a Corpus")
    memo = options.datadir / "corpus.txt"
    given = options.corpus or (memo.exists() and memo.read_text(encoding="utf-8").rstrip("\r\n"))
    folder = Path(given or options.downloads or options.datadir.parent / "downloads").resolve()
    if given and not folder.is_dir():
        raise UserError(f"{folder}: no such folder; name the corpus with --corpus DIR")
    if not given and "make_corpus" in script:
        script["make_corpus"](folder)
    corpus = script["read_corpus"](folder)
    if not isinstance(corpus, Corpus):
        raise UserError(
            f"{options.script}: read_corpus must return a sed.preparation.corpus.Corpus"
        )
    count = corpus.folds if isinstance(corpus.folds, int) else len(corpus.folds)
    folds = {n: options.datadir / f"fold{n}" for n in range(1, count + 1)}
    for fold, datadir in (folds or {0: options.datadir}).items():
        table = prepare(corpus, datadir, options.nj, options.force, fold)
        print(f"Fold {fold}\n{table}" if fold else table)
        if options.corpus:
            write_text(memo, f"{folder}\n")
        if options.check:
            check.run(Namespace(folders=[datadir], nj=options.nj, decode=False))
    if folds:
        write_text(options.datadir / FOLDS, "".join(f"{path.name}\n" for path in folds.values()))
    else:
        (options.datadir / FOLDS).unlink(missing_ok=True)
