import csv
import hashlib
import io
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from grokking.errors import DamagedError, UserError
from grokking.tasks.tables import Table, parse_table, read_stored, read_table
from helpers import ROOT, folder, weights

ROWS = [f"{a},{b},{(a + b) % 13}" for a in range(13) for b in range(13)]
CLEAN = "a,b,answer\n" + "\n".join(ROWS) + "\n"


def listed(names, answer):
    """The canonical text of an operation on the indices of the names."""
    pairs = itertools.product(enumerate(names), repeat=2)
    return "a,b,answer\n" + "".join(f"{a},{b},{answer(i, j)}\n" for (i, a), (j, b) in pairs)


def cayley(names, answer, corner=""):
    rows = [[a, *(answer(i, j) for j in range(len(names)))] for i, a in enumerate(names)]
    return "".join(",".join(map(str, row)) + "\n" for row in [[corner, *names], *rows])


SQUARE = cayley(range(13), lambda a, b: (a + b) % 13)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "Sums mod 13,,\n\n" + CLEAN.upper() + ",,\n\n",
        "\n".join(ROWS[::-1]),
        CLEAN + CLEAN,
        "0,1,2\n" + "\n".join(ROWS),
        ",0,1,2\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
        "a,b,answer\n" + "".join(f"{a:02},{b:02},{(a + b) % 13:02}\n" for a in range(13) for b in range(13)),
        SQUARE,
        "Sums\n\n+" + SQUARE.replace(",", ";"),
        CLEAN.replace("answer", "answer,remarks").replace("1,1,2", "1E+00,１,2,checked"),
        CLEAN.replace("\n", ",,\n"),
        "a,b,c\n" + "".join(row.replace(",", ".0,") + ".0\n" for row in ROWS),
        ",a,b,sum\n" + "".join(f"{i},{row}\n" for i, row in enumerate(ROWS)),
        "answer,b,a\n" + "".join(",".join(f'"{x}"' for x in row.split(",")[::-1]) + "\n" for row in ROWS),
    ],
)
def test_files_as_people_save_them(text, tmp_path):
    (tmp_path / "t.csv").write_bytes(text.encode())
    assert read_table(tmp_path / "t.csv") == parse_table(CLEAN)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CLEAN + "1,2,4\n", "lines 17 and 171"),
        (CLEAN + "1,20\n", "line 171 lacks"),
        (CLEAN + "1,20,#DIV/0!\n", "line 171 has '#DIV/0!'"),
        (CLEAN + "Total,1014,1014\n", "line 171 has 'Total'"),
        (CLEAN + "1,20,3,4\n", "more cells"),
        ("x,y,z\n1,2,3\n", "header"),
        ("a,b,c\nb,c,a\nc,a,b\n", "header or an example"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "-,-,-\n", "line 171 has '-'"),
        ("", "header"),
        *[
            (listed(range(13), lambda a, b, mark=mark: a // b if b else mark), "line 2 has .* missing value")
            for mark in ("?", "-", "None", "undefined", "Na", "inf", "no answer")
        ],
        *[
            (listed("wxyz", lambda a, b, mark=mark: "wxyz"[a // b] if b else mark), "line 2 has .* missing value")
            for mark in ("?", "None", "NA", "nan")
        ],
        (CLEAN + "?,1,2\n?,2,3\n", r"line 171 has '\?'"),
        ("0,1,2\n" + "\n".join(ROWS[2:]), "line 1, 0,1,2, could be pandas' header"),
        (CLEAN.replace("\n3,4,7", "\n3,4,77"), "line 45 has '77'"),
        (CLEAN.replace("\n3,4,7", "\n3,4,13"), "line 45 has '13'"),
        (CLEAN.replace("\n3,4,7", "\n33,4,7"), "line 45 has '33'"),
        (listed(range(13), lambda a, b: a + b).replace("\n3,4,7", "\n3,4,77"), "line 45 has '77'"),
        (CLEAN + "01,20,3\n", "line 3 has '1' and line 171 has '01'"),
        ("a,b,answer\nr2,e,r2\nr²,e,r²\n", "line 2 has 'r2' and line 3 has 'r²'"),
        ("0,1,2\n1,2,0\n2,0,1\n", "three examples or a Cayley table"),
        ("a,b,c,answer\n0,0,0,0\n0,1,0,1\n", "line 1 names a column c"),
        ("a,b,answer,split\n0,0,0,train\n0,1,1,val\n", "no split named test, only train, val"),
        ("a,b,answer,split\n0,0,0,train\n0,1,1,test\n1,1,1,\n", "line 4 lacks its split"),
        ("a,b,answer,split\n0,0,0,train\n0,1,1,test\n1,1,1,trian\n", "line 4 .* Did you mean train"),
        ("a,b,answer,split\n0,0,0,train\n0,1,1,test\n1,1,1,N/A\n", "line 4 has the split 'n/a'"),
        ("a,b,answer,split\n0,0,0,train\n0,1,1,test\n0,0,0,test\n", "lines 2 and 4 put one example in train and test"),
        ("a,b,answer,set\n0,0,0,train\n0,1,1,test\n", "column set on line 1 holds a split"),
        ("a,b,split\n0,0,train\n0,1,test\n", "must name a, b and answer"),
        ("a,b,a,answer\n0,0,1,0\n0,1,1,1\n", "each once"),
        (SQUARE.replace("\n5,5,", "\n55,5,"), "line 7 begins with '55'"),
        (SQUARE.replace("\n", ",notes\n"), "line 1 has the column 'notes'"),
        (SQUARE.replace("\n5,5,", "\n5,"), "line 7 must have its symbol and 13 cells"),
        (SQUARE.replace("\n5,5,", "\n5,?,"), "line 7 has .* missing value"),
    ],
)
def test_ambiguous_files_name_the_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        listed(["H", "K", "Li", "Na"], lambda a, b: ["H", "K", "Li", "Na"][max(a, b)]),
        listed(["AF", "EU", "NA", "SA"], lambda a, b: ["AF", "EU", "NA", "SA"][max(a, b)]),
        listed(range(2), lambda a, b: ["Li", "Be", "Na", "Mg"][2 * a + b]),
        listed("01?", lambda a, b: "01?"[max(a, b)]),
        listed(range(13), lambda a, b: "+" if a > b else "-" if a < b else 0),
        listed(range(13), lambda a, b: "yes" if a > b else "no"),
        listed(range(13), lambda a, b: a + b),
        listed(range(13), lambda a, b: a * b),
        listed(range(13), lambda a, b: a**b),
        listed(range(10), lambda a, b: f"{(a + b) % 16:X}"),
        listed(["=A0+1", "x"], lambda a, b: "x"),
    ],
)
def test_odd_symbols_are_read_and_the_digest_is_of_the_plain_text(text):
    table = parse_table(text)
    assert (table.text, table.digest) == (text, hashlib.sha256(text.encode()).hexdigest()[:16])


def test_a_repeated_line_confirms_a_lone_symbol():
    assert ("3", "4", "77") in parse_table(CLEAN.replace("\n3,4,7", "\n3,4,77" * 2)).rows


@pytest.mark.parametrize("n", [2, 3, 4, 7])
@pytest.mark.parametrize("corner", ["", "*", "a\\b"])
@pytest.mark.parametrize("alphabet", ["abcdefg", "0123456", "1234567"])
def test_a_cayley_table_is_read_by_row_then_column(n, corner, alphabet):
    names = alphabet[:n]

    def difference(a, b):
        return names[(a - b) % n]

    text, expected = cayley(names, difference, corner), listed(names, difference)
    assert parse_table(text).text == expected
    if names.isdigit() and n != 3:
        assert parse_table("\n".join(line[2:] for line in text.splitlines()[1:])).text == expected


def test_an_empty_cell_of_a_cayley_table_is_undefined():
    table = parse_table(cayley(range(5), lambda a, b: a // b if b else ""))
    assert table.rows == tuple((str(a), str(b), str(a // b)) for a in range(5) for b in range(1, 5))


def test_a_table_says_what_was_read():
    assert parse_table(CLEAN).describe() == "169 examples of 13 symbols"
    text = listed(range(3), lambda a, b: a + b).replace("answer", "answer,note")
    assert (
        parse_table(text).describe() == "9 examples of 5 symbols, 2 of them only in answers, ignoring the column note"
    )


@given(st.lists(st.tuples(*[st.text("'=+-@1.a ,\"\n\t", min_size=1, max_size=4)] * 3), min_size=1, max_size=4))
def test_a_stored_table_comes_back_exactly_and_holds_no_formula(tmp_path_factory, rows):
    table, path = Table(tuple(rows)), tmp_path_factory.getbasetemp() / "table.csv"
    for escaped, text in (False, table.text), (True, table.stored_text):
        path.write_text(text)
        assert read_stored(path, escaped) == table
    for cell in itertools.chain(*csv.reader(io.StringIO(table.stored_text))):
        assert cell[0] not in "=+-@\t" or float(cell) < 0


def test_a_split_column_counts_and_is_stored(tmp_path):
    text = "a,b,answer,split\n0,0,0,train\n0,1,1,ood\n1,0,1,test\n1,1,0,train\n"
    table = parse_table(text.upper())
    assert table.text == text
    assert table.describe() == "4 examples of 2 symbols, 2 in train, 1 in test, 1 in ood"
    assert table.digest != parse_table(text.replace("ood", "test")).digest
    (tmp_path / "table.csv").write_text(table.stored_text)
    assert read_stored(tmp_path / "table.csv", True) == table


def test_what_a_stored_table_looks_like(tmp_path):
    assert Table((("-1", "=A0+1", "-x"),)).stored_text == "a,b,answer\n-1,'=A0+1,'-x\n"
    (tmp_path / "table.csv").write_text("a,b,answer\n1,2")
    with pytest.raises(DamagedError, match=r"table\.csv"):
        read_stored(tmp_path / "table.csv", True)


def test_a_table_trains_as_its_formula_does_and_counts_by_content(train, tmp_path):
    (path := tmp_path / "my sums.csv").write_text(CLEAN)
    assert torch.equal(weights(train(f"table={path}", "p=DEFAULT")), weights(train(out="formula")))
    assert len(train(f"table={path.rename(tmp_path / 'moved.csv')}", "p=DEFAULT").runs) == 1
    path.write_text(CLEAN.replace("0,0,0", "0,0,1"))
    assert len(train(f"table={path}", "p=DEFAULT").runs) == 2


def test_the_example_table_trains_with_the_default_probes(train):
    results = train(f"table={ROOT / 'examples/intervals.csv'}", "p=DEFAULT", "probe=DEFAULT", "analysis=commutators")
    assert results.metrics[["defect", "fourier_energy"]].notna().all(axis=None)
    assert len(results.table("projection"))
    assert len(read_table(folder(results).path / "table.csv").operands) == 12
