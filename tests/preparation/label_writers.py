"""Events as each program writes them, and as people save those files again."""

import csv
import io
import json
from xml.sax.saxutils import quoteattr

import openpyxl
import pympi

WRITERS = {}


def writer(suffix):
    """Register `write(rng, path, name, events)`. It returns the text, or saves the file itself."""

    def register(write):
        WRITERS[write.__name__] = suffix, write
        return write

    return register


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def save(rng, kind, folder, name, events):
    suffix, write = WRITERS[kind]
    path = folder / f"{name}{suffix}"
    if (text := write(rng, path, f"{name}.wav", events)) is not None:
        text = text.replace("\n", pick(rng, "\n", "\r\n"))
        path.write_bytes(text.encode(pick(rng, "utf-8", "utf-8-sig", "utf-16")))
    return path


def table(rng, rows, separators="\t,;"):
    separator = pick(rng, *separators)
    mark = pick(rng, ".", ",") if separator != "," else "."
    text = io.StringIO()
    quoting = pick(rng, csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    csv.writer(text, delimiter=separator, lineterminator="\n", quoting=quoting).writerows(
        [str(cell).replace(".", mark) if isinstance(cell, float) else cell for cell in row]
        for row in rows
    )
    return text.getvalue()


def lines(rows, separator="\t"):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def clock(seconds):
    return f"00:00:{seconds:06.3f}"


def length(onset, offset):
    return round(offset - onset, 3)


@writer(".csv")
def plain_table(rng, path, name, events):
    case = pick(rng, str, str.upper, str.title)
    header = (
        pick(rng, "filename", "Sound File", "notated_path", "segment_id"),
        pick(rng, "onset", "Start (s)", "tmin", "start_time_seconds", "onset_s"),
        pick(rng, "offset", "End (s)", "tmax", "stop_seconds"),
        pick(rng, "event_label", "species", "text", "name"),
    )
    time, name = pick(rng, float, clock), pick(rng, name, name[:-4], f"C:\\audio\\{name}")
    rows = [[*map(case, header)], *([name, time(a), time(b), label] for a, b, label in events)]
    order = rng.permutation(4)
    return pick(rng, "", "Survey\n\n") + table(rng, ([row[n] for n in order] for row in rows))


@writer(".xlsx")
def workbook(rng, path, name, events):
    book = openpyxl.Workbook()
    for row in ("Start", "Duration", "Class"), *((a, length(a, b), c) for a, b, c in events):
        book.active.append(row)
    book.save(path)


@writer(".txt")
def audacity(rng, path, name, events):
    frequencies = pick(rng, "", "\\\t100.0\t900.0\n")
    return "".join(f"{a:.6f}\t{b:.6f}\t{label}\n{frequencies}" for a, b, label in events)


@writer(".lab")
def typed_track(rng, path, name, events):
    return pick(rng, lines(events, pick(rng, " ", ",", ";", ", ")), table(rng, events))


@writer(".ann")
def tut(rng, path, name, events):
    before, after = pick(rng, ([name], []), ([f"audio/{name}", "street"], ["mixture", "a001"]))
    return table(rng, ([*before, *event, *after] for event in events), "\t;")


@writer(".Table.1.selections.txt")
def raven(rng, path, name, events):
    start = pick(rng, 0, 600)
    header = "Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Peak Time Relative"
    rows = [(*header, "Begin File", "File Offset (s)", pick(rng, "Annotation", "Bird"), "Notes")]
    for n, (a, b, label) in enumerate(events):
        for view in "Waveform 1", "Spectrogram 1":
            note = pick(rng, "", '"', '"hoo" call')
            rows.append((n + 1, view, 1, start + a, start + b, 0.25, name, a, label, note))
    return lines(rows)


@writer(".csv")
def kaleidoscope(rng, path, name, events):
    header = "FOLDER", "IN FILE", "CHANNEL", "OFFSET", "DURATION", "TIME", "AUTO ID*", "MANUAL ID"
    rows = (("", name, 0, a, length(a, b), "21:30:00", "NoID", label) for a, b, label in events)
    return table(rng, [header, *rows])


@writer(".csv")
def few_shot(rng, path, name, events):
    classes = sorted({label for _, _, label in events})
    rows = ((name, a, b, *(("NEG", "POS")[c == label] for c in classes)) for a, b, label in events)
    return table(rng, [("Audiofilename", "Starttime", "Endtime", *classes), *rows])


@writer(".rttm")
def rttm(rng, path, name, events):
    end = pick(rng, "<NA>", "<NA> <NA>")
    rows = (("SPEAKER", name[:-4], 1, a, length(a, b), "<NA> <NA>", c, end) for a, b, c in events)
    return lines(rows, pick(rng, " ", "\t"))


@writer(".jams")
def jams(rng, path, name, events):
    data = [{"time": a, "duration": b - a, "value": c, "confidence": 1} for a, b, c in events]
    annotation = {"namespace": "tag_open", "time": 0, "duration": pick(rng, None, 10), "data": data}
    return json.dumps({"file_metadata": {"duration": 10}, "annotations": [annotation]})


@writer(".TextGrid")
def praat(rng, path, name, events):
    grid = pympi.TextGrid(xmax=10)
    tiers = [grid.add_tier("calls"), grid.add_tier("more [2]")]
    for event in events:
        pick(rng, *tiers).add_interval(*event)
    grid.to_file(path, pick(rng, "utf-8", "utf-16"), pick(rng, "normal", "short"))


@writer(".eaf")
def elan(rng, path, name, events):
    document = pympi.Eaf()
    for a, b, label in events:
        tier, text = pick(rng, ("default", label), (label, ""))
        if tier not in document.tiers:
            document.add_tier(tier)
        document.add_annotation(tier, round(1000 * a), round(1000 * b), text)
    document.to_file(str(path))


@writer(".txt")
def elan_text(rng, path, name, events):
    header = *(f"{time} - ss.msec" for time in ("Begin Time", "End Time", "Duration")), "calls"
    rows = [(a, b, length(a, b), label) for a, b, label in events]
    both = [(clock(a), a, clock(b), b, clock(n), n, label) for a, b, n, label in rows]
    by_tier = [("calls", "", *row) for row in pick(rng, rows, both)]
    return lines(pick(rng, [header, *rows], rows, by_tier))


@writer(".csv")
def sonic_visualiser(rng, path, name, events):
    regions = [(f"{a:.9f}", 1, f"{b - a:.9f}", label) for a, b, label in events]
    boxes = [(f"{a:.9f}", f"{b:.9f}", "512.5", 4000, label) for a, b, label in events]
    headed = (
        [("TIME", "VALUE", "DURATION", "LABEL"), *regions],
        [("START", "END", "MIN FREQUENCY", "MAX FREQUENCY", "LABEL"), *boxes],
    )
    return table(rng, pick(rng, regions, boxes, *headed), ",")


@writer(".svl")
def svl(rng, path, name, events):
    points = "".join(
        f'<point frame="{a * 8000:.0f}" duration="{(b - a) * 8000:.0f}" label={quoteattr(c)}/>'
        for a, b, c in events
    )
    model = '<model sampleRate="8000" type="sparse" dimensions="3" subtype="region"/>'
    path.write_text(f"<sv><data>{model}<dataset>{points}</dataset></data></sv>", encoding="utf-8")


def regions_of(events):
    return [{"start": a, "end": b, "channel": 0, "labels": [label]} for a, b, label in events]


def served(rng, name):
    prefix = pick(rng, "/data/upload/3/0a1b2c3d-", "/data/local-files/?d=audio/")
    return prefix + name.replace(" ", "%20")


@writer(".json")
def label_studio(rng, path, name, events):
    audio, result = served(rng, name), [{"value": region} for region in regions_of(events)]
    full = {"data": {"audio": audio}, "annotations": [{"result": result}]}
    return json.dumps([pick(rng, full, {"audio": audio, "label": regions_of(events)})])


@writer(".csv")
def label_studio_table(rng, path, name, events):
    row = 1, served(rng, name), json.dumps(regions_of(events))
    return table(rng, [("annotation_id", "audio", "label"), row], ",")
