import csv
import io
import json
import tracemalloc
import unicodedata

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecn_core import InputError, strict_tables
from ecn_core.tables import Column, Row, read_table, sample_rows
from ecn_core.text import normalized

COLUMNS = [Column("query", ("query", "message")), Column("who", ("who",), required=False)]
RECORDS = [{"who": "José", "query": 'Café, "olé"; two\nlines'}, {"who": "", "query": "It’s 5 €"}]


def written(records=RECORDS, header=("who", "query"), **dialect):
    file = io.StringIO()
    csv.writer(file, **dialect).writerows([header, *(record.values() for record in records)])
    return file.getvalue()


def workbook():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append(["Notes on this file"])
    sheet = book.create_sheet()
    for row in ["Survey"], [], [None, "Who", "Query"], *([None, *record.values()] for record in RECORDS):
        sheet.append(row)
    book.save(file)
    return file.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(data, *options):
        (tmp_path / "t").write_bytes(data.encode() if isinstance(data, str) else data)
        return [row.cells for row in read_table(tmp_path / "t", COLUMNS, *options)]

    return read


VARIANTS = {
    "clean": written(),
    "byte-order mark": written().encode("utf-8-sig"),
    "cp1252": written().encode("cp1252"),
    "utf-16 and tabs": written(delimiter="\t").encode("utf-16"),
    "semicolons": written(delimiter=";"),
    "sep line": "sep=|\r\n" + written(delimiter="|"),
    "crlf inside cells": written(lineterminator="\n").replace("\n", "\r\n"),
    "title and blank rows": "Query\n\nExported, today\n,\n" + written() + ",\n\n \n",
    "other case and name": written(header=(" WHO", "Message ")),
    "copied from a chat": f"```csv\n{written()}```\n",
    "header repeated": written(RECORDS[:1]) + written(RECORDS[1:]),
    "json": json.dumps(RECORDS, indent=1),
    "json under a key": json.dumps({"data": RECORDS}),
    "jsonl": "\n\n".join(json.dumps({**record, "meta": {"a": 1}}) for record in RECORDS),
    "json on one line": json.dumps({"meta": {"v": 2}, "data": RECORDS, "more": [1]}),
    "padded with commas": written(lineterminator=",,\n"),
    "two lists": json.dumps(RECORDS[:1]) + json.dumps(RECORDS[1:]),
    "xlsx": workbook(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_every_way_of_saving_gives_the_same_rows(read, caplog, name):
    assert read(VARIANTS[name]) == RECORDS
    assert not caplog.text


def test_a_one_column_file_keeps_its_commas_and_empty_values(read):
    assert read('query\nHello, there; you\n""\n\n"a\nb"\n') == [
        {"query": t} for t in ("Hello, there; you", "", "a\nb")
    ]


def test_a_column_and_an_encoding_can_be_named(read):
    assert read("query,Текст\nno,да\n".encode("cp1251"), {"query": "текст"}, "cp1251") == [{"query": "да"}]


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        ("", "is empty"),
        ("who,query\n", "no rows"),
        ("who,body\na,b\n", "found: who, body.*--column query=HEADER"),
        ("who,query\na,b\nc,d,e\n", "line 3: 3 cells under 2"),
        ("who,query\na,b,c\n", "line 2: 3 cells under 2"),
        ('who,query\na,b\nc,"open\nd,e\n', "line 3: a quotation mark"),
        ("who,query\na,first line\nsecond line\n", "line 3: one cell"),
        ("query,Query\na,b\n", "two columns named"),
        ('{"query": "a"}\n{"query": \n', "not valid JSON"),
        ('{"query": "a"}\n{"query": ["b"]}', "line 2: 'query' is a list"),
        ('[{"query": "a"}, [1]]', "record 2: .*no object"),
        ('[{"query": ' + "[" * 100_000, "nested too deeply"),
        (",".join(f"c{n}" for n in range(60)) + "\n" + ",".join("x" * 60), "c58, c59"),
        ('[{"query": "a"}, {"query": "b"}', "not valid JSON"),
        (json.dumps({"train": RECORDS, "test": RECORDS}), "no 'query' column"),
        ("query\n" + "a" * 100_001, "line 2.*over 100,000"),
        ("query\na".encode("utf-16-le"), "--encoding utf-16-le"),
        (b"PK\x03\x04broken", "no readable workbook"),
    ],
    ids=range(18),
)
def test_what_is_wrong_or_ambiguous_is_named(read, data, advice):
    with pytest.raises(InputError, match=advice):
        read(data)


CELL = st.text('ab ,;|\t"\né{[', min_size=1).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(CELL, CELL), min_size=1),
    st.sampled_from(",;\t|"),
    st.sampled_from(["utf-8", "utf-16"]),
)
def test_any_text_survives_any_dialect(tmp_path_factory, pairs, delimiter, encoding):
    records = [{"who": who, "query": query} for who, query in pairs]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(written(records, delimiter=delimiter).encode(encoding))
    assert [row.cells for row in read_table(path, COLUMNS)] == records


def test_numbers_may_have_a_decimal_comma_unless_that_is_ambiguous():
    assert [Row(("line", ("n",)), 9, (text,)).number("n") for text in ("3,5", "−1", "0,125", "2e1")] == [
        3.5,
        -1,
        0.125,
        20,
    ]
    for text in ("1,234", "nan", "high", ""):
        with pytest.raises(InputError, match="line 9"):
            Row(("line", ("n",)), 9, (text,)).number("n")


def test_a_sample_is_seeded_ordered_and_nested():
    small, large = sample_rows(range(99), 5, 0), sample_rows(range(99), 20, 0)
    assert small == sorted(small) == sample_rows(range(99), 5, 0) != sample_rows(range(99), 5, 1)
    assert set(small) < set(large)


def test_files_that_would_take_all_memory_are_refused(tmp_path):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "query", "stray"
    book.save(tmp_path / "stray.xlsx")
    book.active["A2"], book.active["XFD1048576"] = "kept", None
    book.active["XFD1048576"].number_format = "0.0"
    book.save(tmp_path / "formatted.xlsx")
    assert len(read_table(tmp_path / "formatted.xlsx", COLUMNS)) == 1
    book.active["T1000000"] = "far"
    book.save(tmp_path / "far.xlsx")
    (tmp_path / "keys.jsonl").write_text("".join(f'{{"query": "a", "key{n}": 1}}\n' for n in range(1001)))
    for name, cause in (
        ("stray.xlsx", "stray cells"),
        ("far.xlsx", "T1000000"),
        ("keys.jsonl", "1,000 different keys"),
    ):
        with pytest.raises(InputError, match=cause):
            read_table(tmp_path / name, COLUMNS)


@given(st.lists(st.sampled_from(["e\u0301", "word ", "\n", "ﬁ "]), min_size=200, max_size=900).map("".join))
def test_text_is_normalised_in_pieces_as_it_would_be_whole(text):
    assert normalized("NFKC", text) == unicodedata.normalize("NFKC", text)


@pytest.mark.parametrize(
    ("data", "texts"),
    [
        ('query\n"Why bother" is all I think\nFine\n', ['"Why bother" is all I think', "Fine"]),
        ('who,query\n"Doe, J","Why" I said "no"\nb,"c, d"\n', ['"Why" I said "no"', "c, d"]),
        ('query,\nHello,\n"a, b",\n   \n', ["Hello", "a, b"]),
        ('query\nHello,\n"a, b",\n', ["Hello", "a, b"]),
        ('{"query": "half \\ud83d"}', ["half \ufffd"]),
    ],
)
def test_cells_are_read_as_typed(read, data, texts):
    assert [row["query"] for row in read(data)] == texts


@pytest.mark.parametrize(
    ("header", "good", "bad", "lost"),
    [
        ("who,query", "a,b", "a,b, and more", 1),
        ("who,query,,", "a,b,,", "a,b, and more,", 1),
        ("query,who,note", "b,a,", "b, and more,a,", 1),
        ("id,query,note", "1,b,2", "1,first half\nsecond half,2", 2),
        ("who,query", "a,b", 'a,"open', 1),
        ("who,query", "a,b", "a,first half\nsecond half", 2),
        ("who,query", "a,b", "a," + "b" * 100_001, 1),
        ('{"query": "b"}', '{"query": "b"}', '{"query": ', 1),
    ],
    ids=range(8),
)
def test_a_few_unusable_rows_are_skipped_and_named_and_none_is_cut(read, caplog, header, good, bad, lost):
    data = "\n".join([header, *[good] * 20, bad, *[good] * 20])
    assert {row["query"] for row in read(data)} == {"b"}
    assert f"{lost} of 4" in caplog.text
    assert "line 22" in caplog.text
    with strict_tables(), pytest.raises(InputError, match="line 22"):
        read(data)


def test_commands_skip_or_leave_unscored_unless_they_are_strict(ecn, table):
    file = table(["message", "response"], *[["Hi", "Two words"]] * 20, ["", "x" * 100_001])
    plan = ["evaluate", file, "--provider", "fake", "--plan", "--json"]
    assert (ecn(*plan, "--strict").status, ecn(*plan).json["cases"]) == (2, 20)
    *_, last = rows = ecn("score", file, "--judges", "word-count", "--json").json["rows"]
    assert (len(rows), "over 100,000" in last["scores"]["word-count"]["reason"]) == (21, True)


@pytest.mark.parametrize("kind", ["csv", "json", "jsonl"])
def test_a_table_takes_under_three_times_its_size(tmp_path, kind):
    records = [{"who": f"{n} 🙂", "query": f"{n} " + "word " * 60} for n in range(20_000)]
    lines = [json.dumps(record, ensure_ascii=False) for record in records]
    text = {"csv": written(records), "json": f"[{','.join(lines)}]", "jsonl": "\n".join(lines)}[kind]
    size = (tmp_path / "t").write_bytes(text.encode())
    tracemalloc.start()
    try:
        assert len(read_table(tmp_path / "t", COLUMNS)) == len(records)
        assert tracemalloc.get_traced_memory()[1] < 3 * size
    finally:
        tracemalloc.stop()


def test_english_with_a_few_symbols_is_read_as_the_utf8_that_it_is(root):
    drafts = read_table(root / "benchmarks/support_drafts.csv", [Column("draft", ("draft",))])
    assert any(" £400" in row["draft"] for row in drafts)
