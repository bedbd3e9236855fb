"""Run EXP/model on dumped sets, and write EXP/decode/<set>/.

With --model, EXP/model is the ensemble of those models. If stage 5 has not made it, it is untuned.
"""

import argparse
import logging
from pathlib import Path

import sed
from sed.cli.configs import add_folders, add_job_options
from sed.cli.hardware import add_gpu_option, choose_device, keep_freed_memory
from sed.cli.options import Parser, boolean
from sed.models.ready_made import model_folder
from sed.runtime.model_card import ModelCard

log = logging.getLogger(__name__)


def add_options(parser: Parser) -> None:
    parser.add_argument("--exp", type=Path, required=True, help="the experiment's folder")
    parser.add_argument("--sets", nargs="+", required=True, help="names of data folders")
    add_members_options(parser)
    add_folders(parser)
    add_job_options(parser)
    add_gpu_option(parser)


def add_members_options(parser: Parser) -> None:
    add = parser.add_argument
    add("--model", type=model_folder, action="append", help="a member of an ensemble; repeat it")
    add("--trust_code", type=boolean, default=False, help="import the members' own parts")


def run(options: argparse.Namespace) -> None:
    from sed.data.store import AudioStore, dumped
    from sed.experiment.decoding import SetDecoder
    from sed.experiment.ensembles import ensure_ensemble
    from sed.experiment.event_free import measure_event_free
    from sed.experiment.leakage import DataHistory
    from sed.experiment.sets import for_sets
    from sed.formats.datadir import read_data_folder
    from sed.preparation.corpus import is_training
    from sed.progress import progress

    keep_freed_memory()
    model = options.exp / "model"
    if options.model:
        ensure_ensemble(options.model, options.exp, options.trust_code)
    device = choose_device(options.ngpu, options.job)
    detector = sed.load(model, device, trust_code=True, backend="torch")
    for_sets(detector.predictor)
    history, decoders = DataHistory.read([model]), []
    open_store = dumped if ModelCard.read(model).members else AudioStore
    for name in options.sets:
        folder = read_data_folder(options.datadir / name)
        store = open_store(folder, options.dumpdir, detector.sample_rate)
        if not is_training(name):
            history.refuse_leakage(name, store)
        decoders.append(SetDecoder(detector, model, store, options.exp / "decode" / name))
        if decoders[-1].done:
            log.info("%s is decoded and its inputs are unchanged: skipped", name)
    work = [(decoder, shard) for decoder in decoders for shard in decoder.store.shards]
    for decoder, shard in progress(
        work[options.job - 1 :: options.num_jobs], "Decoding", options.job == 1
    ):
        decoder.decode(shard)
    for decoder in decoders:
        decoder.finish()
    if options.job == options.num_jobs:  # The last job has the fewest shards.
        measure_event_free(options.exp, detector, on_gpu=device != "cpu")
