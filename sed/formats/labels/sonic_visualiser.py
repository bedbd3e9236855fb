"""Sonic Visualiser's layers of regions, boxes or instants: .svl, and CSV with a header."""

from xml.etree import ElementTree

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.labels.reading import UNNAMED, Reading, one_line
from sed.formats.labels.sheet import Sheet
from sed.formats.labels.tables import read_plain_table
from sed.formats.tables import column_key

LAYERS = ({"time", "value", "duration", "label"}, {"time", "label"})
BOXES = {"start", "end", "minfrequency", "maxfrequency", "label"}


def is_layer(sheet: Sheet) -> bool:
    return set(map(column_key, sheet.columns)) in (*LAYERS, BOXES)


def read_layer_table(sheet: Sheet) -> Annotations:
    if time := sheet.take("onset", ["time"]):
        sheet.chosen["onset"] = time
        if not sheet.has("duration"):
            sheet.chosen["offset"] = time
    sheet.taken.update(c for c in sheet.columns if column_key(c).endswith(("value", "frequency")))
    return read_plain_table(sheet, UNNAMED)


def read_svl(reading: Reading) -> Annotations:
    """Points count samples, at the rate of their model."""
    try:
        root = ElementTree.parse(reading.path).getroot()
    except ElementTree.ParseError as error:
        raise UserError(f"{reading.path} is not valid XML ({error}): export it again") from error
    recording = reading.own_recording()
    with reading.laid_out_as("one Sonic Visualiser layer of regions, boxes or instants"):
        (model,) = (one for one in root.iter("model") if one.get("type") == "sparse")
        if model.get("dimensions") == "2" and model.get("subtype") != "box":
            raise ValueError("it holds values over time")
        rate = float(model.attrib["sampleRate"])
        for number, point in enumerate(root.iter("point"), start=1):
            with reading.at(f"point {number}") as place:
                first, length = int(point.attrib["frame"]), int(point.get("duration", 0))
                label = one_line(point.get("label", "")) or UNNAMED
                reading.add(
                    place, recording, round(first / rate, 9), (first + length) / rate, label
                )
    return reading.labels()
