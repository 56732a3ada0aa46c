"""Records files as a spreadsheet saves them."""

import csv
from dataclasses import replace

import pytest

from lpslib.errors import LpsError
from lpslib.records import Record, format_summary, read_records, write_records

FIRST = Record("can", 50, "bc", 0, 100_000, 1, 94, 4, "de2bc804af", "mujoco-4 robosuite-1", 2)
RECORDS = [FIRST, replace(FIRST, episode_seed=100_001, success=0)]


def save_with_notes(path, delimiter, encoding):
    """Reverse the rows, put a column of notes first, and end with an empty row."""
    header, *rows = csv.reader(path.read_text().splitlines())
    notes = ['slipped; "twice",\nthen fell', "café 0,5"]
    with path.open("w", newline="", encoding=encoding) as file:
        table = [["note", *header], *([n, *row] for n, row in zip(notes, rows[::-1], strict=True))]
        csv.writer(file, delimiter=delimiter).writerows([*table, [""] * len(header)])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252"])
@pytest.mark.parametrize("delimiter", ",;\t")
def test_a_users_column_and_dialect_survive_the_next_write(delimiter, encoding, tmp_path):
    write_records(path := tmp_path / "can.csv", RECORDS)
    save_with_notes(path, delimiter, encoding)
    assert read_records(path) == RECORDS[::-1]
    write_records(path, extended := [*RECORDS, replace(FIRST, episode_seed=100_002)])
    assert read_records(path) == extended
    with path.open(newline="", encoding=encoding) as file:
        notes = [row["note"] for row in csv.DictReader(file, delimiter=delimiter)]
    assert notes == ["café 0,5", 'slipped; "twice",\nthen fell', ""]


def test_format_1_rows_name_the_simulator_that_made_them(tmp_path):
    (path := tmp_path / "can.csv").write_text(
        "task,demos,method,train_seed,episode_seed,success,steps,execute,config,format,note\n"
        "can,50,bc,0,100000,1,94,4,de2bc804af,1,mine\n"
    )
    expected = [replace(FIRST, simulator="mujoco-3.9.0 robosuite-1.5.2", evaluation_version=1)]
    assert read_records(path) == expected
    write_records(path, expected)
    assert read_records(path) == expected
    assert ",mine," in path.read_text()


@pytest.mark.parametrize("text", ["", "mine", "name,score\nann,3\n"])
def test_another_table_is_never_overwritten(text, tmp_path):
    (path := tmp_path / "can.csv").write_text(text)
    with pytest.raises(LpsError, match="the header lacks task"):
        write_records(path, RECORDS)
    assert path.read_text() == text


def test_a_hash_that_a_spreadsheet_took_for_a_number_is_restored_or_refused(tmp_path):
    write_records(path := tmp_path / "can.csv", expected := [replace(FIRST, config="0012345678")])
    text = path.read_text()
    path.write_text("sep=;\r\n" + text.replace("0012345678", "12345678").replace(",", "; ") + " \n")
    assert read_records(path) == expected
    path.write_text(text.replace("0012345678", "1.23E+45"))
    with pytest.raises(LpsError, match=r"line 2.*a spreadsheet rounded config"):
        read_records(path)


def test_an_invalid_cell_is_named_by_line_and_column(tmp_path):
    write_records(path := tmp_path / "can.csv", [FIRST])
    path.write_text(path.read_text().replace(",94,", ",n/a,"))
    with pytest.raises(LpsError, match=r"line 2.*steps is 'n/a'"):
        read_records(path)


def test_scores_survive_a_file_and_whole_plans_have_their_own_base(tmp_path):
    intervals = {"bc": 8, "bc-whole": 16, "lps-sim": 16}
    rows = [
        Record(
            "pusht",
            50,
            method,
            0,
            100_000,
            int(method != "bc-whole"),
            9,
            execute,
            "abc",
            score=0.25,
        )
        for method, execute in intervals.items()
    ]
    write_records(tmp_path / "records.csv", rows)
    assert read_records(tmp_path / "records.csv") == rows
    header, *_, last_row = format_summary(rows).splitlines()
    cells = dict(
        zip(*([cell.strip() for cell in row.split("|")] for row in (header, last_row)), strict=True)
    )
    assert cells["points over bc [95%]"].startswith("+0.0")
    assert (cells["over bc-whole [95%]"][:6], cells["score"]) == ("+100.0", "0.25")
