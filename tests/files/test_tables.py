"""Matrices as tables: triplets and dense rows, in text and in workbooks."""

import gzip
import logging
import re

import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from ipusim.errors import InputError
from ipusim.solvers.files import _lines, _text_grid, read_any_matrix, read_matrix, read_vector

A = [[4000.5, -1.5, 0], [-1, 5, 0.25], [0, 2, 6]]
ENTRIES = [(i, j, float(a)) for i, row in enumerate(A, 1) for j, a in enumerate(row, 1) if a]


def lines(form, heading=""):
    """The entries in this form. i, j and k count from 1, and i0, j0 and k0 from 0; `de` has a decimal comma."""
    return heading + "".join(
        form.format(i=i, j=j, k=k, a=a, i0=i - 1, j0=j - 1, k0=k - 1, de=str(a).replace(".", ",")) + "\n"
        for k, (i, j, a) in enumerate(ENTRIES, 1)
    )


@pytest.fixture(params=["careful", "quick"])
def read(request, tmp_path, monkeypatch):
    if request.param == "quick":
        monkeypatch.setattr(_text_grid, "QUICK_BYTES", 0)

    def read(text, read_as=None):
        (tmp_path / "a.txt").write_bytes(text.encode())
        return read_any_matrix(tmp_path / "a.txt", read_as=read_as).toarray().tolist()

    return read


FORMS = {
    "by hand": lines("{i} {j} {a}"),
    "from 0": lines("{i0}\t{j0}\t{a}"),
    "MATLAB save -ascii": lines("   {i:.7e}   {j:.7e}  {a: .7e}"),
    "MATLAB spconvert": lines("{i} {j} {a}") + "3 3 0\n",
    "MATLAB display": lines("   ({i},{j})   {a}", "A =\n\n"),
    "MATLAB writetable": lines("{i},{j},{a}", "Var1,Var2,Var3\n"),
    "R write.csv": lines('"{k}",{i},{j},{a}', '"","i","j","x"\n'),
    "R write.csv2": lines('"{k}";{i};{j};{de}', '"";"i";"j";"x"\n'),
    "R write.table": lines('"{k}" {i} {j} {a}', '"i" "j" "x"\n'),
    "R print": lines("{k} {i} {j} {a}", '3 x 3 sparse Matrix of class "dgCMatrix", with 7 entries\n  i j x\n'),
    "pandas": lines("{k0},{i0},{j0},{a}", ",row,col,value\n"),
    "pandas twice": lines("{k0},{k0},{i0},{j0},{a}", ",Unnamed: 0,row,col,data\n"),
    "pandas without names": lines("{k0},{i0}.0,{j0}.0,{a}", ",0,1,2\n"),
    "pandas without names or index": lines("{i0}.0,{j0}.0,{a}", "0,1,2\n"),
    "pandas without a header": lines("{k0},{i0},{j0},{a}"),
    "numpy.savetxt": lines("{j},{i},{a}", "# col,row,value\n"),
    "Excel": lines("{i};{j};{de};", "\ufeffsep=;\nCase 7;;;\n;;;\nRow;Column;Stiffness (N/m);\n").replace("\n", "\r\n"),
    "units that are dashes": lines("{i},{j},{a}", "a,b,c\n-,-,-\n"),
    "the index last": lines("{a},{j},{i},{k0}", "x,j,i,\n"),
    "tabs, and spaces between thousands": lines("{i}\t{j}\t{de}").replace("4000", "4\N{NO-BREAK SPACE}000"),
    "quoted decimal commas": lines('{i},{j},"{de}"'),
    "grouped thousands": lines('{i},{j},"{a:,}"'),
    "other order, units and remarks": lines("{a}, {j}, {i}, ok", "Value, Column index, Row index, Note\nN/m,-,-,\n"),
    "a table in Markdown": lines("| {i} | {j} | {a} |", "| i | j | v |\n|--|--|--|\n"),
    "size line": lines("{i} {j} {a}", "3 3 7\n"),
    "short size line": lines("{i0} {j0} {a}", "3 7\n"),
    "dense": "4000.5,-1.5,0\n-1,5,.25\n0,2,6",
    "dense from pandas": ",0,1,2\n0,4000.5,-1.5,0\n1,-1,5,.25\n2,0,2,6\n",
    "dense with labels": "\tx\ty\tz\nx\t4000,5\t-1,5\t0\ny\t-1\t5\t0,25\nz\t0\t2\t6\n",
    "dense with totals beside it": "x,y,z,Total\n4000.5,-1.5,0,3999\n-1,5,.25,4.25\n0,2,6,8\n",
    "dense with b beside it": "Case 7\n,x,y,z,,b\nx,4000.5,-1.5,0,,1\ny,-1,5,.25,,2\nz,0,2,6,,3\n",
    "dense from NumPy's display": "[[4000.5 -1.5 0. ]\n [-1. 5. 0.25]\n [ 0. 2. 6. ]]\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_matrix(read, form):
    assert read(FORMS[form]) == A


@pytest.mark.parametrize(
    ("text", "read_as", "expected"),
    [
        ("1 1 4\n2 2 5\n3 3 6\n", "triplets", np.diag([4, 5, 6])),
        ("1 1 4\n2 2 5\n3 3 6\n", "dense", [[1, 1, 4], [2, 2, 5], [3, 3, 6]]),
        ("1 1 1\n1 2 4\n1 3 9\n1 4 16\n", "dense", [[1, k, k * k] for k in range(1, 5)]),
        ("1,1\n1,2\n2,2\n", "dense", [[1, 1], [1, 2], [2, 2]]),
        ("0,1,2\n0,0,4\n1,1,5\n1,0,3\n", "no-header", [[4, 2], [3, 5]]),
        ("0,1,2\n0,0,4\n1,1,5\n", "header", [[4, 0], [0, 5]]),
        ("2 2 3\n1 1 4\n1 2 1\n2 1 1\n", "no-header", [[4, 1], [1, 3]]),
        ("0 1 4\n1 1 5\n", "from-0", [[0, 4], [0, 5]]),
        ("1,1,2,5\n2,1,3,25\n1,2,1,5\n2,2,4,5\n2,2,0,5\n", "complex", [[2 + 5j, 1 + 5j], [3 + 25j, 4 + 10j]]),
        ("i;j;v\n1;1;1,250\n", "decimal-comma", [[1.25]]),
        ("i;j;v\n1;1;1,250\n", "decimal-point", [[1250]]),
        (",x,y,z\nx,2.5,,\ny,1,3,1\nz,1,2,4\n", "blank-is-zero", [[2.5, 0, 0], [1, 3, 1], [1, 2, 4]]),
        ("x,,1,\ny,1,3.5,1\nz,1,2,4\n", "blank-is-zero", [[0, 1, 0], [1, 3.5, 1], [1, 2, 4]]),
        ("K,1,2\nx,4.5,1\ny,1,3\n", "header", [[4.5, 1], [1, 3]]),
        (",10,20\n10,4.5,1\n20,1,3\n", "header", [[4.5, 1], [1, 3]]),
        ("4.5,1,,7\n1,3,,8\n", "dense", [[4.5, 1, 7], [1, 3, 8]]),
        ("x,1,2\ny,4.5,1\n", "no-header", [[1, 2], [4.5, 1]]),
        ("2.5,,1\n,3\n1,,4\n", "blank-is-zero", [[2.5, 0, 1], [0, 3, 0], [1, 0, 4]]),
    ],
)
def test_an_ambiguous_table_names_the_word_that_settles_it(read, text, read_as, expected):
    with pytest.raises(InputError, match=f"--read-as {read_as} "):
        read(text)
    assert read(text, read_as) == np.array(expected).tolist()


@pytest.mark.parametrize("text", ["My matrix\n4.5 1 0\n1 3 1\n0 1 2\n", "Case,7\n4.5,1,0\n1,3,1\n0,1,2\n"])
def test_a_caption_does_not_make_the_last_column_an_index(read, text):
    assert read(text) == [[4.5, 1, 0], [1, 3, 1], [0, 1, 2]]


def test_one_triangle_is_read_as_it_is_with_a_warning(read, caplog):
    with caplog.at_level(logging.WARNING, "ipusim"):
        assert read("i,j,x\n1,1,4\n1,2,-1\n2,2,3\n") == [[4, -1], [0, 3]]
    assert "--read-as symmetric" in caplog.text
    assert read("i,j,x\n1,1,4\n1,2,-1\n2,2,3\n", ["symmetric"]) == [[4, -1], [-1, 3]]
    with pytest.raises(InputError, match="both triangles"):
        read(FORMS["by hand"], "symmetric")


@pytest.mark.parametrize(
    "text",
    [
        "1 1 2 0.5\n1 3 0 -1\n2 2 3 0\n",
        "im,re,col,row\n0.5,2,0,0\n-1,0,2,0\n0,3,1,1\n",
        "1,1,2+0.5i\n1,3,0-1i\n2,2,3+0i\n2,2,0\n",
        " (2+0.5j)  (0+0j)  (0+-1j)\n (0+0j)  (3+0j)  (0+0j)\n",
        "2 + 0.5im\t0\t0 - 1im\n0\t3\t0\n",
    ],
)
def test_complex_and_rectangular(read, text):
    assert read(text) == [[2 + 0.5j, 0, -1j], [0, 3, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("{i},{j},{a}").replace("4000.5", "4OOO"), "line 1: '4OOO' is not a number"),
        (lines("{i},{j},{a}").replace("1,1,", "l,l,"), "line 1: 'l' is not a number"),
        (lines("{i},{j},{a}").replace("0.25", ""), "line 5: column 3 has no value"),
        (lines("{i},{j},{a}").replace("0.25", "0,25"), "line 5.*cell in column 4"),
        (lines("{i},{j},{a}").replace("0.25", "nan"), "line 5.*non-finite"),
        (lines("{i},{j},{de}", "row,col,value\n"), "line 2.*cell in column 4"),
        (lines("{i},{j},{a}", "i,j,v\n").replace("2,3,", "2.5,3,"), "line 6: the row index is 2.5"),
        (lines("{i},{j},{a}", "i,j,v\n") + "Total,,4012.25\n", "line 9: 'Total'"),
        (lines("{i},{j},", "row,col,value\n"), "line 2: column 3 has no value"),
        (lines("{i},{j}", "row,col\n"), "one column of values"),
        (lines("{i},{j},{a},{a}", "row,col,K,M\n"), "one column of values"),
        (lines("{i} {j} {a}", "3 3 9\n"), "line 1.*size line"),
        (lines("{i} {j} {a}", "3 9\n"), "file is complete"),
        (",x,y\nx,4.5,1\ny,1,3\n\nTotal,5.5,4\n,,\n", "line 5.*totals"),
        ("1.5\n2\n3\n", "vector"),
        ("row,col,value\n", "empty"),
        ("i,j,v\n1,1,1\n" + "".join(f"1.000{k}e+05,1,1\n" for k in range(1, 9)) * 2, "dlmwrite"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, text, message):
    with pytest.raises(InputError, match=rf"a\.txt.*{message}"):
        read(text)


@pytest.mark.parametrize(("read_as", "message"), [("tripplets", "mean 'triplets'"), ("dense, triplets", "both")])
def test_bad_words(read, read_as, message):
    with pytest.raises(InputError, match=message):
        read(FORMS["dense"], read_as)


@pytest.mark.parametrize("form", ["{k},{i},{j},{a!r}\r\n", '"{k}" {i} {j}   {a!r} \n', "{k};{i};{j};{a!r};\r"])
def test_a_table_of_many_blocks_is_exact_and_knows_its_lines(tmp_path, monkeypatch, form):
    monkeypatch.setattr(_lines, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(_text_grid, "QUICK_BYTES", 10_000)
    B = (sparse.random_array((300, 300), density=0.04, rng=np.random.default_rng(0)) + sparse.eye_array(300)).tocoo()
    entries = zip(B.row, B.col, B.data.tolist(), strict=True)
    text = "".join(form.format(k=k, i=i, j=j, a=a) for k, (i, j, a) in enumerate(entries))
    (tmp_path / "a").write_bytes(text.encode())
    assert (read_matrix(tmp_path / "a") != B).nnz == 0
    (tmp_path / "a").write_bytes((text + form.format(k=B.nnz, i=1, j=1, a=np.inf)).encode())
    with pytest.raises(InputError, match=f"line {B.nnz + 1}:"):
        read_matrix(tmp_path / "a")


def test_sheets_of_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the model"])
    path = tmp_path / "model.xlsx"

    def add(title, rows):
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        workbook.save(path)

    add("Stiffness", [["Model"], [], [None, "row", "col", "value"], *([None, *entry] for entry in ENTRIES)])
    assert read_matrix(path).toarray().tolist() == A
    add("b", [["load"], [1.5], [0], [-2]])
    add("Mass", [[1.5, 0], [0, "#DIV/0!"]])
    assert read_vector(path, 3).tolist() == [1.5, 0, -2]
    assert read_matrix(f"{path}:stiffness").toarray().tolist() == A
    with pytest.raises(InputError, match=r"ambiguous.*model\.xlsx:Stiffness"):
        read_matrix(path)
    with pytest.raises(InputError, match="Mass, line 2: '#DIV/0!'"):
        read_matrix(f"{path}:Mass")


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_columns_of_a_sheet_by_name(tmp_path):
    loads = [["node", "wind", "snow"], [1, 7.5, 4], [2, 8, 5], [3, 9, 6]]
    path = save_workbook(tmp_path / "model.xlsx", K=A, Loads=loads)
    with pytest.raises(InputError, match="Choose one column") as refusal:
        read_vector(f"{path}:Loads", 3)
    advised = re.search(r"as in (\S+),", str(refusal.value))[1]
    assert read_vector(advised, 3).tolist() == [7.5, 8, 9]
    assert read_vector(f"{path}:loads.snow", 3).tolist() == [4, 5, 6]
    with pytest.raises(InputError, match="'Lodes'.*'K', 'Loads'"):
        read_vector(f"{path}:Lodes", 3)
    assert read_vector(f"{save_workbook(path, Loads=loads)}:snow", 3).tolist() == [4, 5, 6]


@pytest.mark.parametrize("read_as", [None, "blank-is-zero"])
def test_a_formula_without_its_value_is_no_empty_cell(tmp_path, read_as):
    path = save_workbook(tmp_path / "a.xlsx", K=[[4.5, 1, "=0"], [1, 4, "=1"], [0, 1, "=2*2"]])
    with pytest.raises(InputError, match="K: cell C1 has a formula but no value"):
        read_any_matrix(path, read_as=read_as)


def test_columns_of_a_table_by_name(tmp_path):
    (tmp_path / "system.csv").write_text(FORMS["dense with b beside it"])
    assert read_vector(tmp_path / "system.csv", 3).tolist() == [1, 2, 3]
    (tmp_path / "quoted.csv").write_text('load\n"1,500.5"\n-2.25\n7\n')
    assert read_vector(tmp_path / "quoted.csv", 3).tolist() == [1500.5, -2.25, 7]
    (tmp_path / "empty.csv").write_text("node,load\n1,\n2,\n3,\n")
    with pytest.raises(InputError, match="only the row numbers"):
        read_vector(tmp_path / "empty.csv", 3)
    (tmp_path / "loads.csv").write_text("node,wind,snow\n1,7.5,4\n2,8,5\n3,9,6\n")
    assert read_vector(f"{tmp_path}/loads.csv:snow", 3).tolist() == [4, 5, 6]
    assert read_vector(f"{tmp_path}/loads.csv:2", 3).tolist() == [7.5, 8, 9]
    with pytest.raises(InputError, match="'rain'.*column 'wind'"):
        read_vector(f"{tmp_path}/loads.csv:rain", 3)
    (tmp_path / "b.csv").write_text("1.234,5\n-0,5\n7\n")
    assert read_vector(tmp_path / "b.csv", 3, read_as="decimal-comma").tolist() == [1234.5, -0.5, 7]


BANNER = b"%%MatrixMarket matrix coordinate real general\n"


@pytest.mark.parametrize("start", [b"", BANNER, BANNER + b"2 2 2\n", b"A = [", b"T\n1 1 1 1\nRUA 2 2 2 0\n"])
@pytest.mark.parametrize(("filling", "message"), [(b"1", "longer than the limit"), (b"\n", "blank")])
def test_an_endless_file_is_refused_early(tmp_path, monkeypatch, start, filling, message):
    monkeypatch.setattr(_lines, "MAX_LINE_BYTES", 1 << 20)
    monkeypatch.setattr(_lines, "BLOCK_BYTES", 1 << 14)
    monkeypatch.setattr(_lines, "MAX_BLANK_BYTES", 1 << 14)
    # The damaged end shows if a reader gets that far.
    (tmp_path / "a.gz").write_bytes(gzip.compress(start + filling * (1 << 22), 1)[:-4])
    with pytest.raises(InputError, match=message):
        read_matrix(tmp_path / "a.gz")


@pytest.mark.parametrize(
    "text", [BANNER.decode() + "10000000 10000000 1\n1 1 1\n", "row,col,value\n1,1,1\n10000000,10000000,1\n"]
)
def test_a_few_lines_cannot_ask_for_millions_of_rows(read, text):
    with pytest.raises(InputError, match="limit is 1,000,000 more rows"):
        read(text)


EDITS = st.lists(
    st.tuples(st.integers(0, 200), st.integers(0, 3), st.sampled_from([*' \t\r\n-+.eD01,;|"x%#()[]i', "", "nan"])),
    max_size=3,
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.sampled_from(list(FORMS.values())), EDITS)
def test_a_damaged_table_gives_both_parsers_the_same_matrix_or_diagnosis(tmp_path_factory, text, edits):
    for position, removed, inserted in edits:
        position %= len(text)
        text = text[:position] + inserted + text[position + removed :]
    path = tmp_path_factory.getbasetemp() / "damaged.txt"
    path.write_bytes(text.encode())
    outcomes = []
    for quick_bytes in (0, 1 << 20):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(_text_grid, "QUICK_BYTES", quick_bytes)
            try:
                matrix = read_any_matrix(path)
                outcomes.append((matrix.shape, matrix.indices.tolist(), matrix.data.tolist()))
            except InputError as error:
                outcomes.append(str(error))
    assert outcomes[0] == outcomes[1]
