"""Times that are valid row by row, yet unlikely to be what was meant."""

import numpy as np

from sed.formats.audio import as_source
from sed.formats.datadir import DataFolder
from sed.formats.labels.model import overruns
from sed.formats.text import a_few, refuse_all
from sed.preparation.corpus import Corpus

FAR = 10.0  # Seconds past the end. An event must also overrun by its recording's length.
EARLY = 1 / 3  # Of a recording.
LEAST_REST = 30.0  # Seconds after the last event.


def time_doubts(corpus: Corpus, sets: dict[str, DataFolder]) -> list[str]:
    """The warnings. Events that end far past their audio are refused."""
    by_source = {
        one.audio[name]: seconds for one in sets.values() for name, seconds in one.durations.items()
    }
    doubts, faults = [], []
    for subset in corpus.sets.values():
        if (events := subset.events) is None:
            continue
        known = {name: by_source.get(as_source(source)) for name, source in subset.audio.items()}
        durations = {name: seconds for name, seconds in known.items() if seconds}
        late = []
        for row, excess in overruns(events, durations).items():
            name, offset = events.loc[row, ["filename", "offset"]]
            if excess > max(FAR, durations[name]):
                faults.append(
                    f"{subset.places[row]}: the event ends at {offset:g} s in {durations[name]:g} "
                    "s of audio; give its times in seconds, not in samples or milliseconds"
                )
            late.append(subset.places[row])
        if late:
            doubts.append(
                f"{len(late)} events end over a second after their audio ({a_few(late)}): "
                "is it cut short, or do they run on into the next file?"
            )
        ends = events.groupby("filename")["offset"].agg(["max", "size"])
        ends["duration"] = ends.index.map(durations).astype(float)
        long = ends[ends["duration"] > LEAST_REST]
        if (ranges := subset.annotated) is not None:  # Its own ranges are the user's word.
            long = long[long.index.isin(ranges["filename"][ranges["offset"] == np.inf])]
        share = long["max"].clip(lower=1e-3) / long["duration"]
        # How likely it is, in powers of ten, that events at random times all come so early.
        chance = long["size"] * np.log10(share)
        early = (share < EARLY) & (long["duration"] - long["max"] > LEAST_REST)
        if not (early.mean() > 0.7 and chance[early].sum() < -3):
            early &= chance < -6
        if early.any():
            doubts.append(
                f"{early.sum()} recordings have labels only in their first "
                f"{long['max'][early].max():g} s, of up to {long['duration'][early].max():g} s "
                f"({a_few(long.index[early])}). The rest is taught as having no events: if nobody "
                "listened to it, list what was listened to in an annotated.tsv beside the labels"
            )
    refuse_all(faults)
    return doubts
