import pytest
import torch

from grokking.errors import UserError
from grokking.tasks.tables import parse_table, read_table
from helpers import ROOT, folder, weights

ROWS = [f"{a},{b},{(a + b) % 13}" for a in range(13) for b in range(13)]
CLEAN = "a,b,answer\n" + "\n".join(ROWS) + "\n"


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
        (CLEAN + "1,20,#DIV/0!\n", "line 171 lacks"),
        (CLEAN + "Total,1014,1014\n", "line 171 has 'Total'"),
        (CLEAN + "1,20,3,4\n", "more cells"),
        ("x,y,z\n1,2,3\n", "header"),
        ("a,b,c\nb,c,a\nc,a,b\n", "header or an example"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "-,-,-\n", "line 171 has '-'"),
        ("", "header"),
    ],
)
def test_ambiguous_files_name_the_cause(content, cause, tmp_path):
    (tmp_path / "t.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    with pytest.raises(UserError, match=cause):
        read_table(tmp_path / "t.csv")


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
