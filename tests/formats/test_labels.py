import datetime
import json

import openpyxl
import pytest

from sed.errors import UserError
from sed.formats import text
from sed.formats.labels import ReadOptions, read_durations, read_labels

EVENTS = [["é a.wav", 0.5, 61.25, "Möwe, adult"], ["b.wav", 2.0, 3.0, "NA"]]
HEADER = "filename\tonset\toffset\tevent_label\n"
CLEAN = HEADER + "é a.wav\t0.5\t61.25\tMöwe, adult\nb.wav\t2\t3\tNA\nc.wav\t\t\t\n"
SAVED = {
    "clean": CLEAN.encode(),
    "notepad": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": CLEAN.encode("utf-16"),
    "old mac": CLEAN.replace("\n", "\r").encode(),
    "decomposed": CLEAN.replace("ö", "o\u0308").replace(", ", ",\xa0").encode(),
    "german excel": (
        "Survey, May;;;\r\n;;;\r\nFile Name;Start (s);End (s);Species\r\n"
        "é a.wav;0,5;61,25;Möwe, adult\r\n;;;\r\nb.wav;2;3;NA\r\nc.wav;;;\r\n"
    ).encode("cp1252"),
    "clock": (
        ',LABEL, begin_time, end_time, file\n0,"Möwe, adult",0:00:00.5,1:01.25,é a.wav\n'
        "1,NA, 00:02, 00:00:03, b.wav\n2,,,,c.wav\n"
    ).encode(),
    "lengths": "file|start|dur|class\né a.wav|.5|60.75|Möwe, adult\nb.wav|2|1|NA\nc.wav".encode(),
}


@pytest.fixture
def write(tmp_path):
    def write(content, name="labels.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return write


def rows(labels):
    return labels.events.to_numpy().tolist()


@pytest.mark.parametrize("way", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(write, way):
    labels = read_labels(write(SAVED[way]), options=ReadOptions(encoding="cp1252"))
    assert rows(labels) == EVENTS
    assert labels.recordings == ("é a.wav", "b.wav", "c.wav")


def test_excel_with_a_title_and_time_cells(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes only"])
    sheet = book.create_sheet("labels")
    for row in (
        ["Survey"],
        [],
        ["File", "Start", "End", "Label"],
        ["é a.wav", 0.5, datetime.time(0, 1, 1, 250000), "Möwe, adult"],
        ["b.wav", datetime.timedelta(seconds=2), 3, "NA"],
    ):
        sheet.append(row)
    book.save(tmp_path / "labels.xlsx")
    labels = read_labels(tmp_path / "labels.xlsx")
    assert rows(labels) == EVENTS
    assert labels.places[0].endswith("row 4")


@pytest.mark.parametrize("label", ["Möwe", "\x1b[32mMöwe\x1b[0m", "Œ§¶", "дрозд", "鳥", "°ñ¿"])
def test_valid_utf8_is_never_read_as_something_else(write, label):
    assert text.read_text(write(f"1\t2\t{label}\n")) == f"1\t2\t{label}\n"


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("b\t3\t2\tdog", "before the onset"),
        ("b\t-1\t2\tdog", "negative"),
        ("b\tsoon\t2\tdog", "not a number"),
        ("b\t1\tinf\tdog", "not a number"),
        ("b\t1\t1,234\tdog", "thousands or a fraction"),
        ("b\t1\t2\t", "no label"),
        ("b\t\t\tdog", "no times"),
        ("\t1\t2\tdog", "no file name"),
        ("b\t1\t2\tdog\tcat", "more cells"),
        ('b\t1\t2\t"dog', "quotation marks"),
    ],
)
def test_a_bad_row_is_named(write, row, cause):
    with pytest.raises(UserError, match=rf"labels\.txt, row 4: .*{cause}"):
        read_labels(write(f"{HEADER}a\t0.5\t1.5\tdog\n\n{row}\n"))


def test_times_in_another_unit(write):
    table = "file,start_ms,end_ms,label\na.wav,500,900,dog\n"
    assert rows(read_labels(write(table))) == [["a.wav", 0.5, 0.9, "dog"]]
    in_samples = write(table.replace("_ms", "_sample"))
    with pytest.raises(UserError, match="no column 'onset' or 'offset'"):
        read_labels(in_samples)
    named = ReadOptions.parse(["onset=start_sample", "offset=end_sample"], None)
    with pytest.raises(UserError, match="counts sample"):
        read_labels(in_samples, options=named)


def test_no_rows_is_not_the_same_as_no_labels(write):
    assert rows(read_labels(write(HEADER))) == []
    listed = read_labels(write("filename\nmy clip, 1.wav\n"))
    assert (listed.recordings, listed.events, listed.tags) == (("my clip, 1.wav",), None, None)


def test_confidence_is_kept(write):
    labels = read_labels(write("filename,onset,offset,event_label,confidence\na,1,2,dog,0.25\n"))
    assert labels.detections["confidence"].tolist() == [0.25]


def test_tags_in_a_cell_or_a_row_each(write):
    expected = {"a": ("Dog, barking", "cat"), "b": ()}
    assert read_labels(write('file\ttags\na\t"""Dog, barking"",cat"\nb\t\n')).tags == expected
    assert read_labels(write("file\tlabel\na\tDog, barking\na\tcat\nb\t\n")).tags == expected
    unquoted = write("file\ttags\na\tDog, barking,cat\nb\n")
    assert read_labels(unquoted, classes=["Dog, barking", "cat"]).tags == expected


def test_durations(write):
    assert read_durations(write("File;Duration\na;1.234,5\nb;2,5\n")) == {"a": 1234.5, "b": 2.5}
    for row in "a\t9", "b\t0", "Total\t10":
        with pytest.raises(UserError, match="row 3"):
            read_durations(write(f"filename\tduration\na\t10\n{row}\n"))


def test_a_file_over_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        read_labels(write(CLEAN))


def test_audacity_frequency_rows_points_and_blanks(write):
    track = write("0,5\t1,5\tbig dog\r\n\\\t100,0\t900,0\r\n2\t2\tclick\r\n3\t4\t\r\n5 6 a; b\r\n")
    assert rows(read_labels(track, recording="a")) == [
        ["a", 0.5, 1.5, "big dog"],
        ["a", 2, 2, "click"],
        ["a", 3, 4, "event"],
        ["a", 5, 6, "a; b"],
    ]
    assert read_labels(write(""), recording="a").recordings == ("a",)


def test_raven_views_and_file_sequences(write):
    header = "Selection\tView\tBegin Time (s)\tEnd Time (s)\tLow Freq (Hz)"
    views = f"{header}\tWho\n1\tWaveform 1\t1\t2\t0\towl\n1\tSpectrogram 1\t1\t2\t0\towl\n"
    assert rows(read_labels(write(views), recording="a")) == [["a", 1, 2, "owl"]]
    sequence = (
        f"{header}\tBegin File\tFile Offset (s)\tAnnotation\n"
        "1\tSpectrogram 1\t1\t2\t0\ta.wav\t1\towl\n2\tSpectrogram 1\t63\t64.5\t0\tb.wav\t3\tjay\n"
    )
    assert rows(read_labels(write(sequence), recording="a")) == [
        ["a.wav", 1, 2, "owl"],
        ["b.wav", 3, 4.5, "jay"],
    ]
    with pytest.raises(UserError, match="File Offset"):
        read_labels(write(sequence.replace("File Offset", "Delta Time")))


def test_jams_drops_scapers_background(write):
    data = [
        {"time": 0, "duration": 10, "value": {"label": "noise", "role": "background"}},
        {"time": 1, "duration": 2, "value": {"label": "dog", "event_duration": 9}},
    ]
    jams = write(json.dumps({"annotations": [{"namespace": "scaper", "data": data}]}))
    assert rows(read_labels(jams, recording="a")) == [["a", 1, 3, "dog"]]
    with pytest.raises(UserError, match="not laid out as JAMS"):
        read_labels(write("[]", "a.jams"), recording="a")


def test_rttm(write):
    line = "SPEAKER {} 1 0.1 0.2 <NA> <NA> anna <NA> <NA>\n"

    def read(text):
        return read_labels(write(text, "a b.rttm"), recording="a b.wav")

    for own in "a_b", "a b", "waveform", "<NA>":
        assert rows(read(";; note\n" + line.format(own))) == [["a b.wav", 0.1, 0.3, "anna"]]
    assert read(line.format("x")).recordings == ("x",)


@pytest.mark.parametrize(
    ("table", "clips", "events"),
    [
        ("desed/validation.tsv", 1168, 4224),
        ("desed/public.tsv", 692, 2765),
        ("urbansed/test_merged.tsv", 2000, 8913),
        ("desed_crnn_detections/predictions0.5.csv", 1140, 3312),
    ],
)
def test_real_tables(real_labels, table, clips, events):
    labels = read_labels(real_labels / table)
    assert (len(labels.recordings), len(labels.events)) == (clips, events)
