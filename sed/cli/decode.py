"""Run EXP/model on dumped sets, and write EXP/decode/<set>/.

With --model, EXP/model is the ensemble of those models. If stage 5 has not made it, it is untuned.
"""

import argparse
import logging
from pathlib import Path

import sed
from sed.cli.configs import add_folders, add_job_options
from sed.cli.hardware import add_gpu_option, keep_freed_memory
from sed.cli.options import Parser, boolean
from sed.data.manifest import DumpManifest
from sed.errors import UserError
from sed.experiment.decoded import decoded_set, read_robustness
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
    exp, model = options.exp, options.exp / "model"
    if options.model:
        from sed.experiment.ensembles import ensure_ensemble

        ensure_ensemble(options.model, exp, options.trust_code)
    card, pending = ModelCard.read(model), []
    manifests = [
        DumpManifest.open(options.datadir / name, options.dumpdir, card.system.sample_rate)
        for name in options.sets
    ]
    for name, manifest in zip(options.sets, manifests, strict=True):
        if tuple(manifest.notes["classes"]) != card.classes:
            raise UserError(
                f"{manifest.data} has other classes than the model: `./run.sh --stage 2`"
            )
        if not card.members:  # An ensemble's rate may not be dumped yet.
            manifest.sample_hashes()
        decoded = decoded_set(exp / "decode" / name, model, manifest.notes["unlabelled"])
        if decoded.is_current():
            log.info("%s is decoded and its inputs are unchanged: skipped", name)
        else:
            pending.append((manifest, decoded))
    is_last = options.job == options.num_jobs  # It has the fewest shards.
    unmeasured = [
        manifest
        for manifest in manifests
        if is_last and "detection" in card.system.tasks
        if "degraded" not in read_robustness(exp, manifest.data)
    ]
    if not (pending or unmeasured):
        return
    from sed.data.store import AudioStore, dumped
    from sed.experiment.decoding import SetDecoder
    from sed.experiment.leakage import DataHistory
    from sed.experiment.robustness import measure_robustness
    from sed.experiment.sets import for_sets
    from sed.preparation.corpus import is_training
    from sed.progress import progress
    from sed.training.devices import choose_device

    keep_freed_memory()
    device = choose_device(options.ngpu, options.job)
    detector = sed.load(model, device, trust_code=True, backend="torch")
    for_sets(detector.predictor)
    history, decoders = DataHistory.read([model]), []
    open_store = dumped if card.members else AudioStore
    for manifest, decoded in pending:
        store = open_store(manifest.folder, options.dumpdir, manifest.sample_rate)
        if not is_training(name := manifest.data.name):
            history.refuse_leakage(name, store)
        decoders.append(SetDecoder(detector, store, decoded))
    work = [(decoder, shard) for decoder in decoders for shard in decoder.store.shards]
    ours = work[options.job - 1 :: options.num_jobs]
    for decoder, shard in progress(ours, "Decoding", options.job == 1):
        decoder.decode(shard)
    for decoder in decoders:
        decoder.finish()
    if unmeasured:
        stores = (open_store(one.folder, options.dumpdir, one.sample_rate) for one in unmeasured)
        measure_robustness(exp, detector, stores, on_gpu=device != "cpu")
