"""Headers, encodings, quotes, JSON and workbooks: the right prompts, and one warning for each guess."""

import datetime
import json
import re
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pytest
import tiny
from saved_prompts import FILES, answers, load

import circuitbook as cb
from circuitbook.datasets.files import decoding, prompt_file
from circuitbook.datasets.files.prompt_file import read_prompts

HEADER = ["clean", "corrupted", "answer", "distractor"]
ROWS = [
    [
        "When Tom and Kate left, Kate gave a pen to",
        "When Sam and Lucy left, Mark gave a pen to",
        " Tom",
        " Kate",
    ],
    [
        "When Amy and Bill met, Bill sent a note to",
        "When Joe and Rose met, Dan sent a note to",
        " Amy",
        " Bill",
    ],
]
FRAME = pd.DataFrame(ROWS, columns=HEADER)


def cells(source, **options):
    prompts, _, notes, *_ = read_prompts(source, **options)
    return [[p.clean, p.corrupted, *p.answers, *p.distractors] for p in prompts], notes


@pytest.fixture
def saved(tmp_path):
    def save(content, name="prompts.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.fixture
def workbook(tmp_path):
    def save(formats=(), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for title, rows in sheets.items():
            sheet = book.create_sheet(title)
            sheet.sheet_state = "hidden" if title == "hidden" else "visible"
            for row in rows:
                sheet.append(row)
            for place, style in formats:
                sheet[place].number_format = style
        book.save(tmp_path / "prompts.xlsx")
        return tmp_path / "prompts.xlsx"

    return save


@pytest.mark.parametrize(("name", "group"), [("header-incorrect.csv", None), ("header-plurals.csv", "t1")])
def test_a_distractor_under_another_name_still_sets_the_metric(gpt2_words, name, group):
    task, said = load(FILES / name, gpt2_words)
    assert task.to_frame()[HEADER].values.tolist() == ROWS
    assert (task.metric, task.pairs[0].group, said) == ("logit_diff", group, [])


@pytest.mark.parametrize(
    "header",
    [
        "clean,corrupted,answer,wrong_answer",
        "Clean Prompt,corruptPrompt,Correct Answer,Incorrect answers",
        "text,counterfactual_text,target,foil",
        "prompts,corrupted-inputs,answer.token,distracter",
    ],
)
def test_the_usual_synonyms_are_read(header):
    assert cells(FRAME.set_axis(header.split(","), axis="columns")) == (ROWS, [])


def test_every_ignored_column_is_named_once(gpt2_words):
    frame = FRAME.rename(columns={"distractor": "distracor"}).assign(target="x", note="y", blank="")
    task, [said] = load(frame, gpt2_words)
    assert (answers(task), task.metric) == ([" Tom", " Amy"], "log_prob")
    assert re.search("ignored: 'distracor', 'target', 'note'. If 'distracor' is meant.*log_prob", said)


@pytest.mark.parametrize(
    ("content", "note"),
    [
        (FRAME.to_csv(), None),
        ("sep=;\n\n" + FRAME.to_csv(sep=";", index=False) + ";;;\n", None),
        ("My prompts,,\nsecond try\n" + FRAME.to_csv(), "above the header.*'My prompts', 'second try'"),
        (FRAME[:1].to_csv() + FRAME[1:].to_csv(), "line 3 repeats the header"),
        (FRAME.assign(group="").to_csv(), "empty.*'group'"),
        (FRAME.assign(group=["a", ""]).to_csv(), "no group.*line 3"),
        (FRAME.assign(**{"": "x"}).to_csv(index=False), "ignored: 'column 5'"),
    ],
    ids=["index", "layout", "titles", "joined", "empty column", "merged cell", "unnamed column"],
)
def test_what_is_left_out_of_a_file_is_said_once(saved, content, note):
    rows, notes = cells(saved(content))
    assert rows == ROWS
    assert [bool(re.search(note, each)) for each in notes] == ([True] if note else [])


@pytest.mark.parametrize(
    ("name", "encoding", "word"),
    [("saved-in-poland.csv", "cp1250", "Łódź"), ("saved-on-a-mac.csv", "mac-roman", "café")],
)
def test_an_encoding_is_detected_and_a_word_is_shown(gpt2_words, name, encoding, word):
    task, [said] = load(FILES / name, gpt2_words)
    assert all(word in text for text in task.to_frame()["clean"])
    assert f"read as {encoding}, which gives {word!r}" in said
    named, said = load(FILES / name, gpt2_words, encoding=encoding)
    assert (named.pairs, said) == (task.pairs, [])


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Когда Иван и Мария пошли в магазин, Мария дала книгу", "cp1251"),
        ("太郎と花子が店に行ったとき、花子は①の本を渡した", "cp932"),
        ("当小明和小红去商店的时候，小红把书给了", "gb18030"),
        ("Tom 😀", "utf-8"),
        ("café", "utf-16-be"),
    ],
    ids=lambda each: each if each.isascii() else "",
)
def test_other_scripts_are_detected(text, encoding):
    text = "clean,answer\n" + f'"{text}", a\n' * 2
    assert decoding.decode(text.encode(encoding), "prompts.csv", None)[0] == text


def test_a_named_encoding_overrides_the_guess(gpt2_words):
    assert cells(FILES / "saved-in-poland.csv", encoding="cp1252")[0][0][0].startswith("In £ódŸ")
    for encoding, message in [
        ("ascii", "byte 38 is not ascii"),
        ("hex", "no encoding"),
        (8, "must be a name"),
    ]:
        with pytest.raises(cb.InputError, match=message):
            cb.load_task(FILES / "saved-in-poland.csv", gpt2_words, encoding=encoding)


@pytest.mark.parametrize(
    "word",
    ["naïve", "Straße", "François", "piñata", "città", "Århus", "a–b", "a—b", "Tom’s", "€5", "œuvre", "µm"],
)
def test_one_word_in_windows_1252_is_read_as_that(saved, word):
    frame = FRAME.replace("When", f"At the {word}", regex=True)
    assert cells(saved(frame.to_csv(index=False).encode("cp1252")))[0] == frame.values.tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16-le", "utf-32"])
def test_a_first_accent_far_into_a_file_counts(saved, encoding):
    rows, notes = cells(saved(("clean,answer\n" + f"{'a b ' * 999}, c\n" * 60 + "café, a").encode(encoding)))
    assert (rows[-1][0], len(notes)) == ("café", encoding == "cp1252")


@pytest.mark.parametrize(
    "text", ["A+AOk-b +ZeVnLIqe-", "~{<:Ky2;S{~}", "\x1b[0m\x01", "<meta charset=cp1251>é"]
)
def test_utf8_that_looks_like_something_else_is_utf8(saved, text):
    assert cells(saved(f"clean,answer\n{text}, a\n")) == ([[text, None, " a"]], [])


def test_mixed_encodings_are_refused(saved):
    with pytest.raises(cb.InputError, match="mixed encodings"):
        read_prompts(saved("clean,answer\ncafé, a\nnaïve, a\n".encode() + "thé, a\n".encode("cp1252")))


@pytest.mark.parametrize("drop_unequal", [False, True])
def test_a_stray_quote_is_named_in_place_of_the_token_counts(gpt2_words, drop_unequal):
    with pytest.raises(cb.InputError, match=r"line 2: a quote opens here and closes only on line 3"):
        cb.load_task(FILES / "stray-quote.csv", gpt2_words, drop_unequal=drop_unequal)


def test_a_stray_quote_is_named_where_there_is_no_twin(gpt2_words, saved):
    _, [said] = load(
        saved('clean,answer\nGo to, bed\n"Tom is, in\nA 5", nail\n'), gpt2_words, reference="zero"
    )
    assert "line 3: a quote opens here" in said
    with pytest.raises(cb.InputError, match="line 2: a quote opens here and is not closed"):
        read_prompts(saved('clean,answer\n"Tom is, in\n"Well, Bob is", out\n'))


def test_prompts_that_are_meant_to_take_several_lines_raise_no_doubt(gpt2_words, saved):
    path = saved('clean,answer\n"Hi, Tom\nHi,", Bob\n"Hi, Bob\nHi,", Tom\n')
    task, said = load(path, gpt2_words, reference="zero")
    assert (task.rows, said) == ((2, 4), [])


def test_an_object_with_one_list_of_rows_reads(saved):
    assert cells(FILES / "wrapped.json") == (ROWS, [])
    records = FRAME.to_dict("records")
    rows, [note] = cells(saved(json.dumps({"prompt": "a title", "by": [{"name": "me"}], "data": records})))
    assert (rows, note) == (ROWS, "prompts.csv: the rows are those under 'data'. Ignored: 'prompt', 'by'.")
    assert cells(saved(json.dumps({"prompts": records, "about": {"by": "me"}})))[0] == ROWS
    with pytest.raises(cb.InputError, match="several lists of rows: 'train', 'test'"):
        read_prompts(saved(json.dumps({"train": records, "test": records})))


def test_lists_by_column_and_a_lone_row_read(saved):
    assert cells(saved(json.dumps(FRAME.to_dict("list")))) == (ROWS, [])
    assert cells(saved(json.dumps(FRAME.iloc[0].to_dict(), indent=2))) == (ROWS[:1], [])


def test_a_repeated_key_is_refused(saved):
    with pytest.raises(cb.InputError, match="the key 'answer' twice"):
        read_prompts(saved('{"clean": "a", "answer": " b", "answer": " c"}'))


def test_distinct_keys_cost_what_the_file_holds(saved, monkeypatch):
    def peak(count):
        path = saved(json.dumps([{"clean": "a", "answer": " b", f"key{n}": n} for n in range(count)]))
        tracemalloc.start()
        [note] = read_prompts(path).notes
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert f"'key39' and {count - 40:,} more" in note
        return size

    assert peak(3000) < 15 * peak(300)
    monkeypatch.setattr(prompt_file, "MOST_CELLS", 99)
    with pytest.raises(cb.InputError, match="10 spans in each of 10 rows, and the limit is 99"):
        read_prompts(saved(json.dumps([{"clean": "a", "answer": " b", f"span:{n}": "a"} for n in range(10)])))


def test_a_workbook_reads_as_its_csv_does(gpt2_words, workbook):
    task, said = load(
        workbook(a=[[], [None, *HEADER], *([None, *row] for row in ROWS)], empty=[]), gpt2_words
    )
    assert (task.to_frame()[HEADER].values.tolist(), task.rows, said) == (ROWS, (3, 4), [])


def test_the_sheets_that_are_not_read_are_named(workbook):
    path = workbook(hidden=[HEADER, ROWS[0]], notes=[["to do"]], a=[HEADER, *ROWS], b=[HEADER, ROWS[1]])
    rows, [note] = cells(path)
    assert rows == ROWS
    assert "the sheet 'a' was read, and these were ignored: 'notes', 'b', 'hidden'" in note


@pytest.mark.parametrize(
    ("value", "style", "text", "is_guess"),
    [
        ("01", "@", "01", False),
        ("NA", "General", "NA", False),
        (10, "General", "10", False),
        (0.1 + 0.2, "General", "0.3", False),
        (7, "00", "07", False),
        (1.5, "0.00", "1.50", False),
        (0.5, "0%", "0.5", True),
        (True, "General", "TRUE", True),
        (datetime.date(2024, 3, 1), "d-mmm", "2024-03-01", True),
    ],
)
def test_a_workbooks_cells_are_text(workbook, value, style, text, is_guess):
    rows, notes = cells(workbook([("B2", style)], a=[["clean", "answer"], ["a", value]]))
    assert rows == [["a", None, text]]
    assert [f"row 2, read as {text!r}" in note for note in notes] == [True] * is_guess


@pytest.mark.parametrize(
    ("limit", "value", "rows", "message"),
    [
        ("MOST_BYTES", 20_000, [["a" * 30_000, " b"]], "unpacks to"),
        ("MOST_CELLS", 1000, [{"A": "a", "B": " b", "XFD": "c"}], "too many cells"),
    ],
)
def test_a_small_workbook_that_holds_too_much_is_refused(workbook, monkeypatch, limit, value, rows, message):
    path = workbook(a=[["clean", "answer"], *rows])
    assert path.stat().st_size < 10_000
    monkeypatch.setattr(f"circuitbook.datasets.files.cells.{limit}", value)
    with pytest.raises(cb.InputError, match=message):
        read_prompts(path)


def test_a_text_that_a_workbook_stores_once_counts_wherever_it_stands(workbook, tmp_path, monkeypatch):
    path, schemas = tmp_path / "shared.xlsx", "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    texts = "".join(f"<si><t>{text}</t></si>" for text in ["clean", "answer", "a" * 5000, "b"])
    rows = (f'<row><c t="s"><v>{n}</v></c><c t="s"><v>{n + 1}</v></c></row>' for n in [0, *[2] * 30])
    with zipfile.ZipFile(workbook(a=[])) as empty, zipfile.ZipFile(path, "w") as archive:
        parts = {name: empty.read(name).decode() for name in empty.namelist()}
        parts["[Content_Types].xml"] = parts["[Content_Types].xml"].replace(
            "<Override", f'<Override PartName="/xl/texts.xml" ContentType="{kind}"/><Override', 1
        )
        parts["xl/texts.xml"] = f'<sst xmlns="{schemas}">{texts}</sst>'
        parts["xl/worksheets/sheet1.xml"] = (
            f'<worksheet xmlns="{schemas}"><sheetData>{"".join(rows)}</sheetData></worksheet>'
        )
        for name, part in parts.items():
            archive.writestr(name, part)
    assert cells(path) == ([["a" * 5000, None, "b"]] * 30, [])
    monkeypatch.setattr("circuitbook.datasets.files.cells.MOST_BYTES", 100_000)
    with pytest.raises(cb.InputError, match="too many characters"):
        read_prompts(path)


def test_a_workbook_that_cannot_be_read_names_the_remedy(workbook, saved, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
    cut = saved(workbook(a=[HEADER, *ROWS]).read_bytes()[:-99], "cut.xlsx")
    for path in (tmp_path / "a.ods", saved(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a.xls"), cut):
        with pytest.raises(cb.InputError, match=r"Save it as CSV, or as \.xlsx"):
            read_prompts(path)


def test_a_split_that_its_groups_make_lopsided_says_so(recwarn):
    frame, model = tiny.prompts(24), tiny.model("gpt2")
    for groups, fraction in [("aabbcc" * 4, 1 / 3), (range(24), 0.5), (range(24), 0.01)]:
        load(frame.assign(group=list(groups)), model)[0].split(fraction)
    assert not [each for each in recwarn if each.category is cb.InputWarning]
    task, _ = load(frame.assign(group=list("a" * 20 + "b" * 4)), model)
    with pytest.warns(cb.InputWarning, match="has (20 and 4|4 and 20) prompts, far from the fraction 0.5"):
        task.split(0.5)
