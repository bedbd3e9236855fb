import json
import subprocess
import sys

import numpy as np
import pytest
from scoring.cases import random_case, write_case

from sed.cli.main import run_command
from sed.errors import UserError
from sed.formats.scores import read_score_folder, score_table_name, write_score_table
from sed.scoring import FrameScores, evaluate

HEADER = "filename\tonset\toffset\tevent_label"
FILES = {
    "ref.tsv": f"{HEADER}\na.wav\t1\t3\tdog\nquiet.wav\t\t\t\n",
    "durations.tsv": "filename\tduration\na.wav\t10\nquiet.wav\t10\n",
    "events.tsv": f"{HEADER}\tconfidence\na.wav\t1\t3\tdog\t0.9\nquiet.wav\t1\t3\tdog\t0.2\n",
    "scores/a.tsv": "onset\toffset\tdog\n0\t1\t0.1\n1\t3\t0.8\n3\t10\t0.1\n",
    "scores/quiet.tsv": "onset\toffset\tdog\n0\t10\t0.1\n",
}


@pytest.fixture
def score(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scores").mkdir()

    def run(options, files=None):
        for name, text in (FILES | (files or {})).items():
            (tmp_path / name).write_text(text)
        ref = [] if "--ref" in options else ["--ref", "ref.tsv"]
        run_command(["score", "--json", *ref, *options.split()])
        return json.loads(capsys.readouterr().out)

    return run


def test_the_command_prints_a_table_without_torch(tmp_path):
    reference, scores = random_case(0)
    options = [*write_case(tmp_path, reference, scores=scores), "--bootstrap=20", "--per-class"]
    code = "import sys, sed.cli.main as m; m.main(); assert 'torch' not in sys.modules"
    printed = subprocess.check_output([sys.executable, "-c", code, "score", *options], text=True)
    expected = evaluate(reference, scores=scores)
    assert f"{expected['psds1']:.4f} [" in printed.splitlines()[1]
    assert f"{expected['per_class']['c']['event_f1']:.3f}" in printed
    assert "PSDS: exact" in printed


def test_confidences_give_psds_once_durations_are_known(score):
    results = score("--events events.tsv")
    assert "psds1" not in results and "--durations" in results["notes"][0]
    assert score("--events events.tsv --durations durations.tsv")["psds1"] == 1


def test_a_psds_that_is_asked_for_needs_durations(score):
    with pytest.raises(UserError, match="give --durations"):
        score("--events events.tsv --dtc 0.5")


def test_detections_in_milliseconds_get_a_note(score):
    late = {"events.tsv": f"{HEADER}\na.wav\t1000\t3000\tdog\na.wav\t1\t3\tdog\n"}
    notes = score("--events events.tsv --durations durations.tsv", late)["notes"]
    assert notes[0].startswith("1 of 2 detections begin after")


def test_event_free_clips_count_unless_the_protocol_drops_them(score):
    assert score("--events events.tsv")["event_precision"] == 0.5
    results = score("--events events.tsv --protocol dcase2024")
    assert (results["event_precision"], results["protocol"]["name"]) == (1, "dcase2024")


def test_a_recording_only_in_the_durations_has_no_events(score):
    files = {"ref.tsv": f"{HEADER}\na.wav\t1\t3\tdog\n"}
    results = score("--events events.tsv --durations durations.tsv", files)
    assert results["event_precision"] == 0.5 and "quiet.wav" in results["notes"][0]


def test_classes_that_look_alike_are_pointed_out(score):
    files = {"ref.tsv": FILES["ref.tsv"] + "a.wav\t5\t6\tDog.\n"}
    assert "'Dog.' and 'dog' are scored as" in score("--events events.tsv", files)["notes"][0]


def test_settings_reach_the_metrics(score):
    late = {"events.tsv": f"{HEADER}\tconfidence\na.wav\t1.9\t3\tdog\t0.9\n"}
    options = "--events events.tsv --durations durations.tsv"
    assert score(options, late)["event_f1"] == 0
    results = score(f"{options} --collar 1 --gtc 0.5", late)
    assert (results["event_f1"], results["psds1"], results["psds"]) == (1, 0, 1)
    assert score("--events events.tsv --threshold 0.5")["event_precision"] == 1
    assert score("--scores scores --threshold 0.9")["event_recall"] == 0


def test_tags_for_a_reference_give_tagging_metrics_only(score):
    results = score("--scores scores", {"ref.tsv": "filename\tevent_labels\na.wav\tdog\n"})
    assert results["tagging_f1"] == 1 and "event_f1" not in results


@pytest.mark.parametrize(
    "table",
    [
        "Scores\n\nOnset;Offset;dog\n0;1;0,1\n1;3;0,8\n3;10;0,1\n",
        "\tonset\toffset\tdog\n0\t0\t1\t0.1\n1\t1\t3\t0.8\n2\t3\t10\t0.1\n",
        "onset\toffset\tdog \t\r\n0\t1\t10%\t\r\n1\t3\t80%\t\r\n3\t10\t10%\t\r\n",
    ],
)
def test_score_tables_as_people_save_them(score, table):
    assert score("--scores scores", {"scores/a.tsv": table}) == score("--scores scores")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("scores/a.tsv", "0.8", "nan", "a.tsv, row 3: 'nan' is not a number"),
        ("scores/a.tsv", "1\t3", "1\t2", "a.tsv, row 3: frames must be in order"),
        ("scores/quiet.tsv", "dog", "cat", "quiet.tsv, row 1: its classes differ"),
        ("ref.tsv", "quiet.wav\t\t\t", "a.wav\t4\t5\tcat", "no column for cat"),
        ("ref.tsv", "1\t3", "11\t13", "ref.tsv, row 2: the onset 11 is past the end"),
        ("events.tsv", "quiet", "other", "events.tsv, row 3: the reference does not list 'other"),
        ("events.tsv", "dog", "Dog.", "'Dog.' where the reference has 'dog'"),
        ("durations.tsv", "a.wav", "b.wav", "durations.tsv lacks 1 recordings"),
        ("durations.tsv", "a.wav", "b.wav\t5\na.wav", r"lacks the tables of 1 of 3 .*b\.tsv"),
    ],
)
def test_mistakes_are_named(score, name, old, new, message):
    options = "--events events.tsv --scores scores --durations durations.tsv"
    with pytest.raises(UserError, match=message):
        score(options, {name: FILES[name].replace(old, new)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "nothing to score"),
        ("--operating-points scores", "give --durations"),
        ("--scores scores --dtc 70", "a fraction above 0"),
        ("--scores scores --bootstrap 99999999", "over the limit"),
    ],
)
def test_wrong_options_are_named(score, options, message):
    with pytest.raises(UserError, match=message):
        score(options)


def test_every_recording_gets_a_table_of_its_own(tmp_path):
    names = ["x.wav", "x", "x%.wav", "x.flac", "a/b c.wav", "a%2Fb c.wav", "a_b c.wav", ".wav"]
    names += ["../é.wav", "é" * 300 + "1.wav", "é" * 300 + "2.wav"]
    classes = ["dog, barking", 'say "hi"', "1"]
    for number, name in enumerate(names):
        table = FrameScores(np.array([0, 0.1]), np.array([[number, 0.5, 0.25]]))
        write_score_table(tmp_path / score_table_name(name), table, classes)
    assert score_table_name("x.wav") == "x.tsv"
    assert len(list(tmp_path.glob("[!.]*.tsv"))) == len(names)
    scores, _ = read_score_folder(tmp_path, names, classes[::-1])
    assert [scores[name].values.tolist() for name in names] == [
        [[0.25, 0.5, number]] for number in range(len(names))
    ]


def test_names_may_differ_in_suffix_and_leading_folders(score):
    files = {
        "durations.tsv": "filename\tduration\na\t10\nquiet\t10\n",
        "events.tsv": f"{HEADER}\tconfidence\n/data/A.flac\t1\t3\tdog\t0.9\n",
    }
    assert score("--events events.tsv --durations durations.tsv", files)["psds1"] == 1


@pytest.mark.parametrize(
    ("listed", "detected"), [("x/a", "y/a"), ("x/a y/a", "a"), ("a", "x/a y/a"), ("a", "b")]
)
def test_names_of_other_recordings_do_not_match(score, listed, detected):
    files = {
        file: HEADER + "".join(f"\n{name}.wav\t1\t3\tdog" for name in names.split())
        for file, names in (("ref.tsv", listed), ("events.tsv", detected))
    }
    with pytest.raises(UserError, match="the reference does not list"):
        score("--events events.tsv", files)


def test_columns_apply_to_the_files_that_have_them(score):
    files = {"ref.tsv": "clip;t0;t1;who\na.wav;1;3;dog\nquiet.wav;;;\n"}
    options = "--events events.tsv --threshold 0.5 --columns onset=t0 offset=t1 label=who"
    assert score(options, files)["event_f1"] == 1
    with pytest.raises(UserError, match="confidence=p: no label file has"):
        score(f"{options} confidence=p", files)


def test_a_detection_in_an_unknown_span_is_no_false_alarm(score):
    table = "Audiofilename,Starttime,Endtime,dog\na.wav,1,3,POS\nquiet.wav,{},UNK\n"
    for times, precision in ("5,6", 0.5), ("0.5,6", 1):
        results = score("--events events.tsv", {"ref.tsv": table.format(times)})
        assert results["event_precision"] == precision


def test_ranges_come_from_beside_the_reference_or_by_option(score, tmp_path):
    files = {
        "a.rttm": "SPEAKER a 1 1 2 <NA> <NA> dog <NA> <NA>",
        "a.uem": "a 1 0 5",
        "heard.csv": "filename,onset,offset\na.wav,0,5\n",
        "events.tsv": f"{HEADER}\na.wav\t1\t3\tdog\na.wav\t6\t7\tdog\nquiet.wav\t1\t3\tdog\n",
    }
    options = "--events events.tsv --durations durations.tsv"
    assert score(options, files)["event_f1"] == 0.5
    assert score(f"{options} --ref a.rttm", files)["event_precision"] == 0.5
    for given in "a.uem", "heard.csv":
        assert score(f"{options} --annotated {given}", files)["event_f1"] == 1
    (tmp_path / "annotated.tsv").write_text(f"{HEADER}\na.wav\t0\t10\tdog\n")
    results = score(options, files)
    assert results["per_class"]["dog"]["false_alarms_per_hour"] == 360
    assert results["protocol"]["recordings"] == 1
    assert score(f"{options} --annotated a.uem", files)["event_f1"] == 1
    assert score("--scores scores")["psds1"] == 1


def test_verdicts_leave_the_rest_unknown(score):
    rows = "a.wav\t1\t3\tdog\t0.9\taccept\na.wav\t5\t6\tdog\t0.7\treject\n"
    found = "".join(f"{name}.wav\t{t}\t{t + 2}\tdog\n" for name in "ab" for t in (1, 5, 8))
    files = {
        "ref.tsv": f"{HEADER}\tconfidence\tverdict\n{rows}",
        "events.tsv": f"{HEADER}\n{found}",
    }
    results = score("--events events.tsv", files)
    assert (results["event_precision"], results["event_recall"]) == (0.5, 1)
    assert any("Nothing is known around 1 of the 1 events" in note for note in results["notes"])


def test_confidences_are_soft_labels_when_that_is_said(score):
    assert score("--ref events.tsv --events ref.tsv")["event_recall"] == 0.5
    assert score("--ref events.tsv --events ref.tsv --soft")["event_recall"] == 1


def test_two_files_in_a_folder_for_one_recording_must_agree(score, tmp_path):
    (tmp_path / "out").mkdir()
    files = {"out/a.txt": "1\t3\tdog", "out/a.lab": "1 3 dog", "out/quiet.txt": ""}
    assert score("--events out", files)["event_f1"] == 1
    with pytest.raises(UserError, match="both label a"):
        score("--events out", files | {"out/a.lab": "1 2 dog"})


def test_letter_case_makes_no_other_class(score):
    files = {
        "ref.tsv": FILES["ref.tsv"] + "a.wav\t5\t6\tDog\na.wav\t7\t8\tdog\n",
        "scores/a.tsv": FILES["scores/a.tsv"].replace("dog", "DOG"),
        "scores/quiet.tsv": FILES["scores/quiet.tsv"].replace("dog", "DOG"),
        "events.tsv": f"{HEADER}\na.wav\t1\t3\tDOG\na.wav\t5\t6\tdog\na.wav\t7\t8\tDog\n",
    }
    results = score("--events events.tsv --scores scores", files)
    assert (list(results["per_class"]), results["event_f1"]) == (["dog"], 1)


def test_a_grid_of_confidences_is_not_guessed_at(score):
    grid = {"ref.tsv": f"{HEADER}\tconfidence\na.wav\t1\t3\tdog\t0.9\na.wav\t3\t5\tdog\t0.1\n"}
    grid["events.tsv"] = f"{HEADER}\na.wav\t1\t3\tdog\n"
    with pytest.raises(UserError, match=r"add --soft .* or --columns confidence=none"):
        score("--events events.tsv", grid)
    assert score("--events events.tsv --soft", grid)["event_recall"] == 1
    assert score("--events events.tsv --columns confidence=none", grid)["event_recall"] == 0.5


def test_a_folder_of_birdnets_results(score, tmp_path):
    (tmp_path / "out").mkdir()
    table = "Start (s),End (s),Scientific name,Common name,Confidence,File\n1,3,Canis,dog,.8,a.wav"
    files = {"out/a.BirdNET.results.csv": table, "out/BirdNET_CombinedTable.csv": table}
    files["out/BirdNET_analysis_params.csv"] = "File splitting duration,Segment length\n600,3.0\n"
    assert score("--events out", files)["event_f1"] == 1


@pytest.mark.parametrize("given", ["--events found.tsv", "--scores scores"])
def test_a_class_map_joins_classes_on_both_sides(score, given):
    header = "filename\tonset\toffset\tevent_label\n"
    files = {
        "ref.tsv": f"{header}a.wav\t0\t2\talice\na.wav\t1\t3\tbob\na.wav\t3\t5\tpet\n",
        "found.tsv": f"{header}a.wav\t0\t3\tSpeech\na.wav\t3\t4\tDog\na.wav\t4\t5\tBark\n",
        "scores/a.tsv": "onset\toffset\tSpeech\tDog\tBark\tWind\n0\t3\t1\t0\t0\t1\n"
        "3\t4\t0\t1\t0\t1\n4\t5\t0\t0\t1\t1\n",
        "map.csv": "theirs,mine\nSpeech,alice\nSpeech,bob\nDog,pet\nBark,pet\n",
    }
    results = score(f"{given} --class_map map.csv", files)
    assert results["event_f1"] == 1 and sorted(results["per_class"]) == ["Speech", "pet"]
