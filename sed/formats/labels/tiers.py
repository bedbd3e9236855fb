"""Annotations in tiers: Praat's TextGrid, and ELAN's .eaf and its export with a column per tier."""

import re
from collections.abc import Collection, Mapping, Sequence

from sed.errors import UserError
from sed.formats.labels.model import Labels
from sed.formats.labels.reading import UNNAMED, Reading
from sed.formats.labels.sheet import Sheet
from sed.formats.tables import find_column
from sed.formats.text import a_few

Entry = tuple[str, float, float, str]  # where, onset, offset, text
# Praat reads only quoted texts and numbers that stand alone, which serves its long and its short
# layout alike. praatio and pympi go by lines, and lose signs, exponents or the last interval.
PRAAT_VALUE = re.compile(r'"((?:[^"]|"")*)"|!.*|(?<![^\s=])([-+]?\.?\d[-+\d.eE]*)(?!\S)')
SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"
ELAN_TIME = re.compile(r"(begin time|end time|duration)\W+(ss\.msec|hh:mm:ss\.ms|msec)", re.I)


def read_textgrid(reading: Reading, text: str) -> Labels:
    """An interval without text is a gap between events."""
    values = (
        found[2] or found[1].replace('""', '"').strip()
        for found in PRAAT_VALUE.finditer(text)
        if found.lastindex
    )
    tiers: dict[str, list[Entry]] = {}
    with reading.laid_out_as("a whole Praat TextGrid"):
        _, kind, _, _, count = [next(values) for _ in range(5)]
        if kind != "TextGrid":
            raise ValueError(f"it holds a {kind}")
        for _ in range(int(count)):
            kind, name, _, _, size = [next(values) for _ in range(5)]
            entries = tiers.setdefault(name, [])
            for number in range(1, int(size) + 1):
                onset = float(next(values))
                offset = float(next(values)) if kind == "IntervalTier" else onset
                if (label := next(values)) or kind != "IntervalTier":
                    entries.append((f"tier {name}, entry {number}", onset, offset, label))
        if next(values, None) is not None:
            raise ValueError("it has more entries than it counts")
    _add_tiers(reading, reading.own_recording(), tiers)
    return reading.labels()


def read_elan(reading: Reading) -> Labels:
    import pympi

    document = pympi.Eaf()
    document.remove_tier("default")
    document.adocument[SCHEMA] = ""  # pympi needs it, and only ELAN itself always writes it.
    try:
        pympi.Elan.parse_eaf(str(reading.path), document, suppress_version_warning=True)
    except Exception as error:  # pympi raises plain ones.
        raise UserError(
            f"{reading.path} is not a whole ELAN document ({error!r}): save it again in ELAN"
        ) from error
    if not document.tiers:
        raise UserError(f"{reading.path} is an ELAN document without tiers: annotate it first")
    # ELAN's times are the master media's, which a linked sound file may start before.
    shifts = {int(media.get("TIME_ORIGIN") or 0) for media in document.media_descriptors} or {0}
    if len(shifts) > 1:
        raise UserError(f"{reading.path}: its media have different offsets; unlink all but one")
    shift, dependent = shifts.pop(), []
    tiers: dict[str, list[Entry]] = {}
    with reading.laid_out_as("an ELAN document with times for every annotation"):
        for name in document.get_tier_names():
            if document.get_parameters_for_tier(name).get("PARENT_REF"):
                dependent.append(name)
                if reading.options.columns.get("label") != name:
                    tiers[name] = []
                    continue
            tiers[name] = [
                (f"tier {name}, entry {n}", (begin + shift) / 1000, (end + shift) / 1000, text)
                for n, (begin, end, text, *_) in enumerate(
                    document.get_annotation_data_for_tier(name), start=1
                )
            ]
    _add_tiers(reading, reading.own_recording(), tiers, dependent)
    return reading.labels()


def is_elan_table(sheet: Sheet) -> bool:
    return any(map(ELAN_TIME.fullmatch, sheet.columns))


def read_elan_table(sheet: Sheet) -> Labels:
    reading = sheet.reading
    begin, end = sheet.take("onset", ["Begin Time"]), sheet.take("offset", ["End Time"])
    if not begin or not end:
        raise UserError(sheet.lacking("offset"))
    file = sheet.file_column()
    columns = [
        column
        for column in sheet.columns
        if not (ELAN_TIME.fullmatch(column) or find_column([column], ["File", "File Path"]))
    ]
    sheet.taken.update(columns)
    seconds = sheet.clock(begin, end)
    tiers: dict[str, dict[str, list[Entry]]] = {}
    for index, name in enumerate(sheet.recordings(file)):
        with reading.at(where := f"row {sheet.rows[index]}"):
            own = tiers.setdefault(name, {column: [] for column in columns})
            texts = {column: sheet[column][index] for column in columns if sheet[column][index]}
            # A row without any text does not show which of several tiers it is from.
            for column, text in (
                texts or {columns[0] if len(columns) == 1 else UNNAMED: ""}
            ).items():
                entry = where, seconds(begin, index), seconds(end, index), text
                own.setdefault(column, []).append(entry)
    for name in filter(None, tiers):
        _add_tiers(reading, name, tiers[name])
    return reading.labels()


def _add_tiers(
    reading: Reading,
    recording: str,
    tiers: Mapping[str, Sequence[Entry]],
    dependent: Collection[str] = (),
) -> None:
    """An entry's class is its text, or its tier's name where it has none.

    `--columns label=NAME` reads only that tier, and `label=tier` takes every class from its tier.
    """
    reading.mention(recording)
    chosen = reading.options.columns.get("label")
    by_tier = chosen == "tier" and chosen not in tiers
    if by_tier or chosen in tiers:
        reading.options.met.add("label")
    filled = [name for name in tiers if tiers[name] or name in dependent]
    used = [chosen] if chosen and chosen in tiers else [one for one in filled if tiers[one]]
    if unused := [name for name in filled if name not in used]:
        reading.notes.append(f"unused tiers: {a_few(unused, 8)}")
    elif len(used) > 1 and not by_tier:
        reading.notes.append(
            f"the tiers {a_few(used, 8)} are all read; --columns label=NAME picks one"
        )
    for name in used:
        for where, onset, offset, text in tiers[name]:
            with reading.at(where) as place:
                label = name if by_tier or not text.strip() else text
                reading.add(place, recording, onset, offset, label)
