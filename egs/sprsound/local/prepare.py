"""SPRSound 2022: recordings named after their patients, each with its events in a JSON file."""

from pathlib import Path

from sed.errors import UserError
from sed.events import event_table
from sed.files import read_json
from sed.preparation.corpus import Corpus, Subset

CLASSES = (
    *("Normal", "Rhonchi", "Wheeze", "Stridor"),
    *("Coarse Crackle", "Fine Crackle", "Wheeze+Crackle"),
)


def find_folder(corpus: Path, pattern: str) -> Path:
    """At the top, in the folder that the archive unpacks to, or in a later commit's BioCAS2022."""
    for above in "", "SPRSound*/", "BioCAS2022/", "SPRSound*/BioCAS2022/":
        for year in "", "2022":
            if found := sorted(corpus.glob(above + pattern.format(year))):
                return found[0]
    raise UserError(
        f"{corpus} has no {pattern.format('')}: name the corpus's top folder with --corpus DIR, "
        "or download it with `./run.sh --stage -1`"
    )


def read_set(recordings: Path, labels: Path, hold_out: dict[str, float]) -> Subset:
    """The events serve twice: to be found, and as given segments to be named."""
    audio, rows, places = {}, [], []
    for path in sorted(labels.glob("[!.]*.json")):
        name, document = f"{path.stem}.wav", read_json(path)
        try:
            if document["record_annotation"] == "Poor Quality":  # Nobody marked its events.
                continue
            for event in document["event_annotation"]:
                times = (float(event[key]) / 1000 for key in ("start", "end"))
                rows.append((name, *times, event["type"]))
                places.append(str(path))
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"{path} is damaged ({error!r}): unpack the archive again") from error
        audio[name] = recordings / name
    events = event_table(rows)
    numbers = events.groupby("filename").cumcount().astype(str)
    segments = events.assign(segment=events["filename"].str.removesuffix(".wav") + "_" + numbers)
    return Subset(audio, events, segments=segments, hold_out=hold_out, places=places)


def patient(recording: str) -> str:
    return recording.partition("_")[0]


def read_corpus(folder: Path) -> Corpus:
    train = find_folder(folder, "train{}_wav"), find_folder(folder, "train{}_json")
    inter = find_folder(folder, "test{}_wav"), find_folder(folder, "test{}_json/inter_test_json")
    sets = {"train": read_set(*train, {"dev": 0.15}), "inter": read_set(*inter, {})}
    return Corpus(sets, CLASSES, origin=patient, merge=False)
