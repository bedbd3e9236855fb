"""Each format's own rules. The round trips in tests/preparation cover their ordinary files."""

import json
import math

import pympi
import pytest

from sed.errors import UserError
from sed.formats.labels import NotLabelsError, ReadOptions, read_labels

RAVEN = "Selection\tView\tBegin Time (s)\tEnd Time (s)\t"
OWL = [["a", 1.5, 2.5, "owl"]]
GRID = 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0 9 <exists> {}\n'


@pytest.fixture
def read(tmp_path):
    def read(content, *columns, name="a.txt", encoding=None):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_labels(path, recording="a", options=ReadOptions.parse(columns, encoding))

    return read


def rows(labels):
    return labels.events.to_numpy().tolist()


def raven(columns, *selections):
    body = "".join(f"{n}\tSpectrogram 1\t{row}\n" for n, row in enumerate(selections, start=1))
    return f"{RAVEN}{columns}\n{body}"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("tmin,tier,event_label,tmax\n1.5,calls,owl,2.5", ""),
        ("Von;Bis;Art\n1,5;2,5;owl", "onset=Von offset=bis label=Art"),
        ("offset,length,species,who\n1.5,1,bird,owl", "onset=offset label=who"),
        ("t0 (ms),t1 (ms),label\n1500,2500,owl", "onset=t0ms offset=t1ms"),
        ("0.3\t1.5\t7\t2.5\towl", "onset=2 offset=4 label=5"),
        ("1.5\t2.5\towl\t0.1", "confidence=none"),
        ("owl\t1.5\t2.5", ""),
        ("1.500000000,2.500000000,0,4000,owl", ""),
        ("Begin Time - msec\tEnd Time - msec\towl\n1500\t2500\t", ""),
        ("1.5 2.5 1.0 owl", ""),
        ("May survey\n\n1.5\t2.5\towl", ""),
        ("# by hand\n1.5\t2.5\towl", ""),
        ("start,end,label,valid\n1.5,2.5,owl,yes", ""),
        ("start,end,label,valid\n1.5,2.5,owl,no", "verdict=none"),
        ("start,end,label,reviewed,is_validation\n1.5,2.5,owl,no,0", ""),
        ("start,end,labels\n0,1,[]\n1.5,2.5,['owl']", ""),
        ("start,end,owl,wren,notes\n0,1.5,0,0,windy\n1.5,2.5,1,0,", ""),
        ("start,end,owl,wren,fold\n1.5,2.5,1,0,3", "label=none"),
        ("start,end,labels\n0,1,[]\n1.5,2.5,[owl]", ""),
        ("start,end,label\n0,1,[]\n1.5,2.5,[owl]", ""),
        ("t_min,f_min,t_max,species\n1.5,300,2.5,owl", ""),
        ("start,end,owl\n0,1.5,0\n1.5,2.5,1", "label=none"),
        ("start,end,label,juvenile\n1.5,2.5,owl,no", ""),
        ("start,end,label,confidence\n1.5,2.5,owl,high", ""),
        ("Starttime,Endtime,owl,wren\n1.5,2.5,POS,NEG\n4,5,NEG,NEG", ""),
        (raven("Species (code)", "1.5\t2.5\towl"), ""),
        (raven("Annotation\tSpecies", "1.5\t2.5\t\towl"), ""),
        (raven("Bird\tSex", "1.5\t2.5\towl\tm"), "label=Bird"),
        (raven("Begin File\tAnnotation", "1.5\t2.5\told.wav\towl"), "filename=none"),
    ],
)
def test_one_owl(read, text, columns):
    labels = read(text, *columns.split())
    assert labels.annotated({}) is None
    assert rows(labels) == OWL


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\t2\towl\n#REF!\t4\towl\n5\t6\towl", "row 2: '#REF!' is not a number"),
        ("1\t2\t#N/A", "row 1: the label #N/A is a spreadsheet's error"),
        ("1.5\t2.5\t0.3\towl", "fit no known layout.*--columns"),
        ("1.5\t2.5\t0.3", "fit no known layout"),
        ("start,end,label,Valid\n1,2,owl,no", "--columns verdict=Valid; .*verdict=none"),
        ("start,end,label,x\n1,2,owl,NOT_PRESENT", "--columns verdict=x"),
        ("start,end,label,confidence,correct\n1,2,owl,0.9,", "--columns verdict=correct"),
        ("1\t2\towl\tyes\n3\t4\towl\tno", "--columns verdict=4"),
        ("start,end,label,score,Heard as\n1,2,owl,1,owl\n3,4,owl,1,dog", "new_label='Heard as'"),
        ("start,end,Art,flag\n1,2,owl,1\n3,4,owl,0", "no column 'label'"),
        ("file,owl,wren\na.wav,1,0", "if owl, wren are classes"),
        ("x\tstreet\t1\t2\tcar", "fit no known layout"),
        ("x.wav\t1\t2\tcar\nTotal", "row 2: 'Total' is no recording"),
        ("name,start,end,label\nx,1,2,owl\ny,1,2,owl", "no column 'filename'"),
        ("Von;Bis;Art\n1,5;2,5;owl", "'Von', 'Bis', 'Art'.*--columns"),
        ("file,t0,tier,label,t1\nb,1.5,x,owl,2.5", "'t0' and 't1' look like times"),
        ("take_file,start,end,label\nx,1,2,owl\ny,1,2,owl", "no column 'filename'"),
        ('start,end,label,note\n1,2,owl,"\n3,4,owl,\n5,6,owl,"', "row 2: .*quotation marks"),
        ("Time (hh:mm:ss),Order,Order confidence (%)\n0:00:08,Owls,9%", "no column 'onset'"),
        ("Starttime,Endtime,owl\n1,2,PSO\n3,4,POS", "row 2: 'PSO' is not POS"),
        (raven("Bird\tSex", "1\t2\towl\tm"), "which of Bird, Sex is the class"),
        (raven("File Offset (s)", "61\t62\t1"), "add the measurement Begin File"),
        (raven("Begin File\tEnd File\tFile Offset", "8\t12\ta.wav\tb.wav\t8"), "runs from a.wav"),
        (GRID.format(1) + '"IntervalTier" "x" 0 9 2 0 1 "owl"', "a whole Praat TextGrid"),
        (GRID.format(1) + '"IntervalTier" "x" 0 9 1 -1 1 "owl"', "entry 1: the onset -1"),
        ('{"calls": [{"start": 1}]}', "JSON, but not that of JAMS, Label Studio"),
        ('<?xml version="1.0"?><labels/>', "XML, but no .eaf"),
    ],
)
def test_the_cause_is_named(read, text, cause):
    with pytest.raises(UserError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text", ["Recorded from dawn to dusk, at the start of May.", "site,time\nx,dawn", '{"gain": 3}']
)
def test_other_files_are_told_from_faulty_labels(read, text):
    with pytest.raises(NotLabelsError):
        read(text)


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        ("Grünfink", "cp1252"),
        ("sýček", "cp1250"),
        ("сова", "cp1251"),
        ("Möwe", "mac_roman"),
        ("フクロウ", "shift_jis"),
        ("麻雀", "gbk"),
    ],
)
def test_a_code_page_is_never_guessed(read, label, encoding):
    table = f"start,end,label,note\n0,1,dog,{label}\n1.5,2.5,{{}},\n"
    assert rows(read(table.format("owl").encode(encoding)))[1:] == OWL
    with pytest.raises(UserError, match=r"row 3: .* is not UTF-8.*--encoding"):
        read(table.format(label).encode(encoding))
    for saved in encoding, "utf-8":
        assert rows(read(table.format(label).encode(saved), encoding=encoding))[1][3] == label


def test_a_named_code_page_holds_for_bytes_that_are_also_utf8(read):
    assert rows(read("1\t2\t猫头鹰".encode("gbk"), encoding="gbk"))[0][3] == "猫头鹰"


def test_one_foreign_byte_does_not_garble_the_rest(read):
    table = "start,end,label,note\n1,2,Grünfink,5".encode() + b"\xb0C\n"
    assert rows(read(table))[0][3] == "Grünfink"


def test_unused_columns_are_named(read):
    assert read("start,end,species,call type\n1,2,owl,hoot").notes == (
        "unused columns: 'call type'",
    )


def test_raven_takes_no_measurement_or_remark_for_the_class(read):
    for columns, cells in (
        ("File Offset\tPeak Time Relative\tQ1 Freq Rel.", "1.5\t0.5\t1"),
        ("Annotation\tBy", "\tXY"),
        ("Analyst", "XY"),
    ):
        assert rows(read(raven(columns, f"1.5\t2.5\t{cells}"))) == [["a", 1.5, 2.5, "event"]]


def test_a_raven_selection_is_cut_where_files_meet(read):
    columns = "Begin File\tEnd File\tFile Offset (s)\tAnnotation"
    table = raven(columns, "8\t13\tx.wav\ty.wav\t8\towl", "15\t16\ty.wav\ty.wav\t5\tjay")
    assert rows(read(table)) == [
        ["x.wav", 8, 10, "owl"],
        ["y.wav", 0, 3, "owl"],
        ["y.wav", 5, 6, "jay"],
    ]


def test_birdnets_placeholder_is_a_recording_without_events(read):
    table = raven("Common Name\tBegin Path\tFile Offset (s)", "0\t3\tnocall\tx.wav\t0")
    assert (read(table).recordings, rows(read(table))) == (("x.wav",), [])


def test_a_tut_row_may_have_no_event(read):
    labels = read("x.wav\thome\t1\t2\tcup\ny.wav\thome\nx.wav\thome\t3\t4\tcup\n")
    assert (labels.recordings, len(labels.events)) == (("x.wav", "y.wav"), 2)


def test_kaleidoscope_before_and_during_review(read):
    table = "IN FILE,OFFSET,DURATION,AUTO ID*,MANUAL ID\nx.wav,1,2,PIPPIP,{}\ny.wav,0,2,NoID,{}\n"
    assert read(table.format("", "")).detected
    reviewed = read(table.format('"PIPPIP,PIPPYG"', "Noise"))
    assert rows(reviewed) == [["x.wav", 1, 3, "PIPPIP"], ["x.wav", 1, 3, "PIPPYG"]]
    assert (reviewed.recordings, reviewed.detected) == (("x.wav", "y.wav"), False)
    assert read(table.format("PIPPIP", "")).annotated({"x.wav": 2, "y.wav": 2}).values.tolist() == [
        ["x.wav", 0, 2, ""]
    ]


def test_tiers_are_all_read_or_one_is_chosen(read):
    grid = GRID.format(2) + (
        '"IntervalTier" "birds" 0 9 2 0 15e-1 "" 15e-1 2.5 "owl" ! a comment with 3\n'
        '"TextTier" "notes" 0 9 1 4 "said ""hoo"""'
    )
    assert rows(read(grid)) == [*OWL, ["a", 4, 4, 'said "hoo"']]
    assert "birds, notes are all read" in read(grid).notes[0]
    assert rows(read(grid, "label=birds")) == OWL
    assert read(grid, "label=birds").notes == ("unused tiers: notes",)
    assert [row[3] for row in rows(read(grid, "label=tier"))] == ["birds", "notes"]


def test_elans_dependent_tiers_and_media_offset(read, tmp_path):
    document = pympi.Eaf()
    document.add_linked_file("camera.mp4", mimetype="video/mp4")
    document.add_linked_file("file:///C:/old/a.wav", time_origin=500)
    document.add_annotation("default", 1000, 2000, "owl")
    document.add_linguistic_type("note", "Symbolic_Association", timealignable=False)
    document.add_tier("call", "note", parent="default")
    document.add_ref_annotation("call", "default", 1500, "hoot")
    document.to_file(str(tmp_path / "saved.eaf"))
    saved = (tmp_path / "saved.eaf").read_bytes()
    labels = read(saved, name="a.eaf")
    assert (rows(labels), labels.notes) == ([["a.wav", 1.5, 2.5, "owl"]], ("unused tiers: call",))
    assert rows(read(saved, "label=call", name="a.eaf")) == [["a.wav", 1.5, 2.5, "hoot"]]
    for damaged in saved[:900], '<ANNOTATION_DOCUMENT FORMAT="3.0"/>':
        with pytest.raises(UserError, match="ELAN document"):
            read(damaged, name="a.eaf")


def test_label_studio_tasks(read):
    def task(name, *annotations):
        done = [{"result": [{"value": value} for value in one]} for one in annotations]
        return {"data": {"audio": name}, "annotations": done}

    owl = {"start": 1.5, "end": 2.5, "labels": ["owl"]}
    labels = read(json.dumps([task("x.wav", [owl], [owl]), task("y.wav", []), task("z.wav")]))
    assert (labels.recordings, len(labels.events)) == (("x.wav", "y.wav"), 1)
    assert read(json.dumps([task("x.wav", [{"choices": ["owl"]}])])).tags == {"x.wav": ("owl",)}
    with pytest.raises(UserError, match="2 annotations that differ"):
        read(json.dumps([task("x.wav", [owl], [])]))


def jams(confidence=1, **annotation):
    data = [{"time": 1, "duration": 1, "value": "owl", "confidence": confidence}]
    return json.dumps({"annotations": [{"namespace": "tag_open", "data": data, **annotation}]})


BOTH = [[1, 2, "owl"], [3, 4, "owl"]]


@pytest.mark.parametrize(
    ("text", "column", "known"),
    [
        (raven("Annotation\tValid", "1\t2\towl\tyes", "3\t4\towl\tno"), "Valid", BOTH),
        ("start,end,label,x\n1,2,owl,PRESENT\n3,4,owl,NOT_PRESENT", "x", BOTH),
        ("start,end,label,false positive\n1,2,owl,\n3,4,owl,x", "false positive", BOTH),
        ("1\t2\towl\tyes\n3\t4\towl\tno", "4", BOTH),
        ("file,label,ok\na,owl,1\na,jay,0\nb,jay,", "ok", [[0, 20, "jay"], [0, 20, "owl"]]),
        ("start,end,label,verified\n1,2,owl,TRUE\n3,4,owl,", "verified", BOTH[:1]),
        ("start,end,label,verdict\n1,2,owl,accept\n3,4,owl,maybe", "", BOTH[:1]),
        ("start,end,label,verdict,new_label\n1,2,owl,accept,NA\n3,4,owl,NA,NA", "", BOTH[:1]),
        ("start,end,label,verdict,new_label\n1,2,jay,relabel,owl", "", [[1, 2, "jay"], BOTH[0]]),
        (
            raven("Species\tScore\tManual ID", "1\t2\tjay\t.8\towl", "3\t4\towl\t.8\tNot_Reviewed"),
            "",
            [[1, 2, "jay"], BOTH[0]],
        ),
        ("Starttime,Endtime,owl\n1,2,POS\n1.5,4,UNK", "", [[0, 2, "owl"], [4, 20, "owl"]]),
        (
            "IN FILE,OFFSET,DURATION,MANUAL ID\na,1,1,owl\na,3,1,NoID",
            "",
            [[0, 3, "owl"], [4, 20, "owl"]],
        ),
        (jams(time=0, duration=5), "", [[0, 5, ""]]),
    ],
)
def test_what_is_only_partly_said(read, text, column, known):
    labels = read(text, *[f"verdict={column}"] * bool(column))
    assert labels.annotated({"a": 20}).to_numpy().tolist() == [["a", *row] for row in known]
    assert labels.tags == {"a": ("owl",), "b": ()} or rows(labels) == [["a", *BOTH[0]]]


def test_detections_that_await_their_verdicts_say_nothing(read):
    labels = read("start,end,label,confidence,verdict\n1,2,owl,0.9,")
    assert (len(labels.events), len(labels.annotated({})), len(labels.detections)) == (0, 0, 1)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("AUTO ID*,MANUAL ID\na,1,1,owl,wren\na,3,1,owl,\na,5,1,NoID,", [["wren"], ["owl"]]),
        ("scientific_name,common_name,confidence\na,0,3,Strix aluco,owl,0.8", [["owl", 0.8]]),
    ],
)
def test_kaleidoscopes_rows_as_detections(read, text, found):
    detections = read(f"IN FILE,OFFSET,DURATION,{text}").detections
    assert detections.iloc[:, 3:].to_numpy().tolist() == found


@pytest.mark.parametrize("cell", ["\"['owl', 'wren']\"", "['owl' 'wren']", "owl;wren"])
def test_a_cell_may_list_classes(read, cell):
    events = rows(read(f"start,end,labels\n0,5,{cell}\n5,10,[]\n10,15,owl"))
    assert [row[1:] for row in events] == [[0, 5, "owl"], [0, 5, "wren"], [10, 15, "owl"]]
    assert read(f"file,label\na,{cell}\nb,[]\nc,owl").tags["a"] == ("owl", "wren")


@pytest.mark.parametrize("time", ["1.2345678901234", "1.2345678906543"])
def test_a_point_has_no_length_however_many_digits_it_has(read, time):
    grid = GRID.format(1) + f'"TextTier" "x" 0 9 1 {time} "owl\nfar away"'
    for text in grid, f"start,end,label\n{time},{time},owl far away":
        [(_, onset, offset, label)] = rows(read(text))
        assert (onset, label) == (offset, "owl far away")


def test_files_are_known_by_what_they_hold(read):
    with pytest.raises(UserError, match="a binary TextGrid: save it as a text file"):
        read(b"ooBinaryFile\x08TextGrid\0\0", name="a.TextGrid")
    layer = (
        '<sv><model type="sparse" sampleRate="2"/><point frame="3" duration="2" label="owl"/></sv>'
    )
    assert rows(read(layer, name="a.xml")) == OWL
    with pytest.raises(NotLabelsError):
        read("<recorder><start>dawn</start></recorder>", name="a.xml")


def test_a_relabelled_row_needs_its_class(read):
    with pytest.raises(UserError, match=r"row 2: 'relabel' needs the right class"):
        read("start,end,label,verdict,new_label\n1,2,owl,relabel,")


@pytest.mark.parametrize(
    "text",
    [
        "0\t1\towl\t0.7",
        "0 1 tawny owl 0.7",
        "a.wav,0,1,owl,0.7",
        jams(confidence=0.7),
    ],
)
def test_soft_labels_keep_their_confidence(read, text):
    assert read(text).events["confidence"][0] == 0.7


def test_a_table_without_detections_keeps_its_confidence_column(read):
    assert "confidence" in read("filename\tonset\toffset\tevent_label\tconfidence\n").detections


def test_birdnets_grid_is_no_soft_labels(read):
    header = "Start (s),End (s),Scientific name,Common name,Confidence\n"
    labels = read(header + "0,3,Strix aluco,owl,0.7\n3,6,Strix aluco,owl,0.4")
    assert labels.detected and "confidence" not in labels.events


def test_ranges_that_cover_the_recording_leave_nothing_out(read):
    labels = read("a 1 0 12\na 1 12 20\n", name="a.uem")
    assert labels.annotated({"a": 20}, ["owl"]) is None
    assert labels.annotated({"a": 21}).to_numpy().tolist() == [["a", 0, 20, ""]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("File;Start;End;Class\na;0,5;2;\na;;;owl", [(0.5, 2, ""), (0, math.inf, "owl")]),
        ("filename,onset,duration\na,1,2", [(1, 3, "")]),
        ("filename\na", [(0, math.inf, "")]),
        ("filename,onset,offset,Art\na,1,2,owl", "no column 'label'"),
        ("filename,Von,Bis,label\na,1,2,owl", "no column 'onset'"),
        ("filename,onset,offset\na,1,", "row 2"),
    ],
)
def test_a_table_of_annotated_ranges(read, text, expected):
    if isinstance(expected, str):
        with pytest.raises(UserError, match=expected):
            read(text, name="annotated.tsv")
    else:
        assert [row[1:4] for row in read(text, name="annotated.tsv").rows["a"]] == expected


@pytest.mark.parametrize(("columns", "encoding"), [(["onset"], None), (["x=y"], None), ([], "x")])
def test_wrong_options_are_named(columns, encoding):
    with pytest.raises(UserError, match=r"--columns|--encoding"):
        ReadOptions.parse(columns, encoding)


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("start,end,channel,owl,wren\n0,1,1,1,0", "label=none"),
        ("start,end,is_train\n0,1,1\n1,2,0", "label=none"),
        ("start,end,species,Manual ID\n0,1,owl,dog\n1,2,owl,owl", "new_label='Manual ID'"),
    ],
)
def test_a_column_that_may_hold_classes_needs_the_users_word(read, text, advice):
    with pytest.raises(UserError, match=advice):
        read(text)


def test_semicolons_part_the_classes_of_an_event(read):
    assert [row[3] for row in rows(read("start,end,labels\n0,1,owl;wren"))] == ["owl", "wren"]


def test_birdnets_tracks_hold_detections(read):
    assert read("0\t3\tStrix aluco, Tawny Owl\t0.2", name="a.BirdNET.results.txt").detected
