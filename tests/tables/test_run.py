"""`tfkit run`, from input files to results."""

import csv
import json
import os
import pty
import subprocess
import sys
import termios

import numpy as np
import pytest
from models.commands import tfkit_command

CLEAN = "customer,postcode,BasketValue\n16777217,00501,12.5\n7,10001,3.25\n"
FEES = "customer,fee\n16777217,12.5\n7,6.5\n"
RECORDS = [
    {"customer": 16777217, "postcode": "00501", "BasketValue": 12.5},
    {"basket value": [3.25], "postcode": "10001", "customer": "7"},
]
COLUMNS = {"customer": [16777217, 7], "postcode": ["00501", "10001"], "BasketValue": [12.5, 3.25]}


@pytest.fixture
def run(saved, tmp_path):
    def run_on(model, content, *options, name="in.csv"):
        path = tmp_path / name
        if name.endswith(".npy"):
            np.save(path, content)
        elif name.endswith(".npz"):
            np.savez(path, **content)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        model, _, key = model.partition(":")
        chosen = ["--signature", key] if key else []
        return tfkit_command("run", saved(model), "--input", path, *chosen, *options)

    return run_on


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", CLEAN),
        ("in.CSV", "\ufeff" + CLEAN.replace("\n", "\r\n")),
        ("in.csv", CLEAN.replace("\n", "\r")),
        ("in.csv", "\n" + CLEAN.replace("\n", "\n\n,,\n")),
        ("in.csv", 'Fees, "March\nexport",,\n\n' + CLEAN),
        ("in.csv", "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",")),
        ("in.csv", CLEAN.replace(",", ";")),
        ("in.csv", CLEAN.replace(",", " , ")),
        ("in.csv", CLEAN.replace("\n", ",\n")),
        ("in.csv", CLEAN.replace("12.5", '"12,5"').replace("3.25", '"3,25"')),
        ("in.csv", CLEAN.replace("16777217", '"16,777,217"').replace("\n7,", "\n7.0,")),
        (
            "in.csv",
            ",basket_value ,x,POSTCODE, Customer\n0,12.5,a,00501,16777217\n1,3.25,b,10001,7",
        ),
        ("in.csv", CLEAN.replace("\n7,", "\ncustomer,postcode,BasketValue\n7,")),
        ("in.tsv", CLEAN.replace(",", "\t")),
        ("in.json", json.dumps(RECORDS)),
        ("in.json", "\ufeff" + json.dumps({"instances": RECORDS})),
        ("in.json", json.dumps(COLUMNS)),
        ("in.json", json.dumps({"inputs": COLUMNS})),
        ("in.jsonl", "\r\n\r\n".join(map(json.dumps, RECORDS))),
        ("in.npz", COLUMNS),
        ("in.npy", np.rec.fromarrays(list(COLUMNS.values()), names=list(COLUMNS))),
    ],
)
def test_every_form_of_one_table(run, name, content):
    assert run("fees", content, name=name)[:2] == (0, FEES)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("in.csv", CLEAN.replace("3.25", "abc"), "row 3, column 'BasketValue': 'abc' is not a num"),
        ("in.csv", CLEAN.replace("3.25", "1_0"), "'1_0' is not a number"),
        ("in.csv", CLEAN.replace("3.25", ""), "row 3, column 'BasketValue': it is empty"),
        ("in.csv", CLEAN.replace("3.25", "1e99"), "row 3, column 'BasketValue' must be float32"),
        ("in.csv", CLEAN.replace("3.25", "[1 2]"), "row 3, column 'BasketValue' has shape [2]"),
        ("in.csv", CLEAN.replace("\n7,", "\n7.5,"), "row 3, column 'customer': '7.5' is not a who"),
        ("in.csv", CLEAN.replace("\n7,", f"\n{2**63},"), "row 3, column 'customer' must be int64"),
        ("in.csv", CLEAN.replace("\n7,", "\n1.23457E+11,"), "has lost digits"),
        ("in.csv", CLEAN.replace("3.25", "3,25"), "row 3 has 4 values for 3 columns"),
        ("in.csv", CLEAN.replace("3.25", '"3,25"'), "does not have the decimal point"),
        ("in.csv", CLEAN.replace(",3.25", ""), "before column 'BasketValue'"),
        ("in.csv", CLEAN.replace("10001", '"10001'), "row 3: unexpected end of data"),
        ("in.csv", CLEAN.replace("postcode", "postcod"), "no column for 'postcode'"),
        ("in.csv", "Customer,CUSTOMER,postcode,BasketValue\n", "all stand for 'customer'"),
        ("in.csv", "customer;postcode;BasketValue\n1;a;1.234\n", "--decimal"),
        ("in.csv", "customer;postcode;BasketValue\n1,000;a;1\n", "--decimal"),
        ("in.csv", "1,00501,12.5\n", "no column for 'BasketValue', 'customer', 'postcode'"),
        ("in.csv", "", "is empty"),
        ("in.csv", CLEAN.encode("utf-16"), "--encoding"),
        ("in.xlsx", "PK", "save it as CSV"),
        ("in.json", '{"customer": [1\n}', "line 2, column 1 is not valid JSON"),
        ("in.jsonl", "", "is empty"),
        ("in.jsonl", json.dumps(RECORDS, indent=1), "name it .json"),
        ("in.json", "// fees\n[]", "near '// fees"),
        ("in.json", "{}\n{}", "name the file .jsonl"),
        ("in.json", "[" * 100_000, "cannot be read as JSON"),
        ("in.json", "[1, 2]", "one unnamed value"),
        ("in.jsonl", json.dumps(RECORDS[0] | {"postcode": 501}), "line 1, key 'postcode' must be"),
        ("in.jsonl", json.dumps(RECORDS[0] | {"customer": None}), "line 1, key 'customer' must"),
        ("in.jsonl", json.dumps(RECORDS[0]) + '\n{"customer": 1}', "line 2: no key for"),
        ("in.npy", np.array([{}]), "pickled"),
        ("in.npz", COLUMNS | {"postcode": np.array(["a", "b"], object)}, "pickled"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_bad_files_get_one_line_with_the_place_and_cause(run, name, content, words):
    status, out, err = run("fees", content, name=name)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert words in err


def test_options_settle_what_a_file_cannot(run):
    ambiguous = "customer;postcode;BasketValue\n1;00501;1.250\n"
    assert run("fees", ambiguous, "--decimal", ",").out == "customer,fee\n1,1250.0\n"
    assert run("fees", ambiguous, "--decimal", ".").out == "customer,fee\n1,1.25\n"
    assert run("fees", ambiguous + "2;00501;0,5\n").out == "customer,fee\n1,1250.0\n2,0.5\n"
    assert run("plain:total", "x\n1,5\n2,25\n", "--decimal", ",").out == "sum\n3.75\n"
    assert run("plain:echo", "s\né\n".encode("cp1252"), "--encoding", "cp1252").out == "t\né\n"


@pytest.mark.parametrize("model", ["plain", "plain.tflite"])
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.csv", "x_2,x_0,x_1\n3,1,2\n6,4,5\n"),
        ("in.csv", "id,X[1],X[2],X[3]\n9,1,2,3\n9,4,5,6\n"),
        ("in.csv", "length,width,height\n1,2,3\n4,5,6\n"),
        ("in.csv", "1,2,3\n4,5,6\n"),
        ("in.csv", 'x\n"[1, 2, 3]"\n[4. 5. 6.]\n'),
        ("in.csv", "x\n1 2 3\n4 5 6\n"),
        ("in.csv", 'x\n"1, 2, 3.0"\n"4, 5, 6"\n'),
        ("in.csv", ",0,1,2\n0,1,2,3\n1,4,5,6\n"),
        ("in.csv", "Boxes,2024,\nlength,width,height\n1,2,3\n4,5,6\n"),
        ("in.json", "[[1, 2, 3], [4, 5, 6]]"),
        ("in.json", '{"x_0": [1, 4], "x_1": [2, 5], "x_2": [3, 6]}'),
        ("in.jsonl", '[1, 2, 3]\n{"x": [4, 5, 6]}'),
        ("in.npy", np.array([[1, 2, 3], [4, 5, 6]])),
        ("in.npz", {"arr_0": np.float64([[1, 2, 3], [4, 5, 6]])}),
    ],
)
def test_vectors(run, model, name, content):
    assert run(model, content, name=name)[:2] == (0, "y\n321.0\n654.0\n")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("0,1,2\n4,5,6\n", "may be a header or data"),
        ("1,two,3\n4,5,6\n", "row 1, column '2': 'two' is not a number"),
        ('x\n"1,2,3"\n', "'1,2,3' is not a number"),
        ("1,,3\n4,5,6\n", "row 1, column '2': it is empty"),
        ("x_0,x_1,x_3\n1,2,3\n", "skip or repeat"),
        ("a,b,c,label\n1,2,3,4\n", "Name its columns x_0 to x_2"),
        ("x_0,x_1\n1,2\n", "has shape [2], which is not a row of float32[?, 3]"),
    ],
)
def test_vectors_that_cannot_be_read(run, content, words):
    assert words in run("plain", content).err


def test_a_first_row_of_nans_is_no_header(run):
    assert run("plain", "nan,nan,nan\n1,2,3\n").out == "y\nNaN\n321.0\n"


def test_two_columns_are_not_taken_for_decimal_commas(run):
    assert "row 1 has 2 values" in run("plain:total", "1,5\n2,25\n").err
    assert run("plain:total", "1,5\n2,25\n", "--decimal", ",").out == "sum\n3.75\n"


def test_the_decimal_mark_cannot_change_far_down_a_file(run):
    content = "x\n" + "1.250\n" * 1001 + '"1,5"\n1.250\n'
    done = run("plain:total", content, "--batch-size", "all")
    assert "row 1003, column 'x': '1,5' does not have the decimal point" in done.err


def test_one_call_for_each_row_where_the_shapes_ask_for_it(run):
    assert run("plain:odd", "unit price,1st\n5,2\n9,1\n").out == "y\n3.0\n8.0\n"
    assert run("composite:shift", "x,by\n1,\n1,1\n").out == "y\n6.0\n2.0\n"
    assert run("plain:total", "[1, 2]\n[3]\n[4]\n", name="in.jsonl").out == "sum\n3.0\n3.0\n4.0\n"
    lines = run("bill.tflite", "tax,price,discount\n5,100,30\n0,1,0\n").out.splitlines()
    assert lines[0].split(",") == [f"output_{i}" for i in range(12)]
    assert [[*map(float, line.split(","))] for line in lines[1:]] == [
        [*range(75, 87)],
        [*range(1, 13)],
    ]


def test_rows_become_examples(run):
    expected = "Age,tags,xy[0],xy[1],zip\n30,2,1.0,2.5,00501\n41,0,3.0,4.0,none\n"
    table = 'age,zip,xy_0,xy_1,tags\n30,00501,1,2.5,"[""a"", ""b""]"\n41,,3,4,\n'
    records = [{"Age": 30, "zip": "00501", "xy": [1, 2.5], "tags": ["a", "b"]}]
    records.append({"Age": 41, "xy": [3, 4]})
    assert run("examples", table).out == expected
    assert run("examples", json.dumps(records), name="in.json").out == expected
    assert "row 2, column 'xy' must have 2 values" in run("examples", "age,xy\n1,2\n").err
    assert "no column for 'xy'" in run("examples", "age\n1\n").err


def test_ragged_and_sparse_rows(run, tmp_path):
    out = tmp_path / "out.jsonl"
    assert run("composite:ragged", 'r\n"[1, 2]"\n[]\n3\n').out == (
        'sums,twice\n3.0,"[2.0, 4.0]"\n0.0,[]\n3.0,[6.0]\n'
    )
    run("composite:sparse", '{"s": [[1, 2], [3]]}', "--output", out, name="in.json")
    assert json.loads(out.read_text().splitlines()[1]) == {
        "dense": [3, 0],
        "twice": {"indices": [[0]], "values": [6]},
    }


def read_results(path):
    if path.suffix in (".csv", ".tsv"):
        rows = list(csv.DictReader(path.open(), delimiter="," if path.suffix == ".csv" else "\t"))
        return [int(row["customer"]) for row in rows], [[float(row["fee"])] for row in rows]
    if path.suffix == ".jsonl":
        rows = [json.loads(line) for line in path.open()]
        return [row["customer"] for row in rows], [row["fee"] for row in rows]
    data = np.load(path) if path.suffix == ".npz" else json.loads(path.read_text())
    return np.array(data["customer"]).tolist(), np.array(data["fee"]).tolist()


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl", ".npz"])
@pytest.mark.parametrize("count", [0, 2500])
def test_batches_are_joined_in_every_kind_of_result_file(run, tmp_path, suffix, count):
    table = "customer,postcode,BasketValue\n" + "".join(f"{n},10001,{n}\n" for n in range(count))
    out = tmp_path / f"out{suffix}"
    assert run("fees", table, "--output", out) == (0, "", "")
    assert read_results(out) == ([*range(count)], [[2 * n] for n in range(count)])


def test_text_in_npy_needs_no_pickle(run, tmp_path):
    run("plain:echo", "s\na\nlonger\n", "--batch-size", "1", "--output", tmp_path / "out.npy")
    assert np.load(tmp_path / "out.npy").tolist() == [b"a", b"longer"]


def test_json_results_are_strict_and_short(run, tmp_path):
    out = tmp_path / "out.json"
    run("plain", "1,0,0\n0.1,0,0\nnan,0,0\n-inf,0,0\n", "--output", out)
    assert json.loads(out.read_text()) == {"y": [[1], [0.1], ["NaN"], ["-Infinity"]]}
    run("plain:echo", '[{"b64": "/wA="}, "é"]', "--output", out, name="in.json")
    assert json.loads(out.read_text()) == {"t": [{"b64": "/wA="}, "é"]}


def test_text_is_kept_and_never_becomes_a_formula(run, tmp_path):
    texts = ["=1+1", "+1", "-a", "@x", "\t=1", " =1", " a ", "", "a\rb\n", 'say "hi", ok']
    out = tmp_path / "out.csv"
    run("plain:echo", json.dumps(texts), "--output", out, name="in.json")
    values = [value for (value,) in csv.reader(out.open(newline=""))][1:]
    assert values == [f"'{text}" for text in texts[:6]] + texts[6:]
    assert (
        run("plain:echo", out.read_bytes().replace(b"t", b"s", 1)).out == out.read_bytes().decode()
    )
    assert run("plain:double", "n\n-2\n").out == "m\n-4\n"


def test_spaces_around_text_are_kept_and_mentioned(run):
    done = run("fees", CLEAN.replace(",10001", ", 10001"))
    assert done.out.endswith("7,-3.25\n")
    assert "row 3, column 'postcode' has spaces around its text" in done.err


def test_an_output_over_all_rows_is_never_pieced_together(run):
    table = "x\n" + "1\n" * 3000
    assert "--batch-size all" in run("plain:total", table).err
    assert run("plain:total", table, "--batch-size", "all").out == "sum\n3000.0\n"
    assert run("plain:total", np.ones(3000), name="in.npy").out == "sum\n3000.0\n"


def test_a_failed_run_leaves_the_old_results(run, tmp_path):
    out = tmp_path / "out.csv"
    out.write_text("old")
    done = run("plain:pick", "i\n" + "0\n" * 1500 + "9\n", "--output", out)
    assert "rows 1026 to 1502" in done.err
    assert out.read_text() == "old"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.csv"]


def test_mistakes_on_the_command_line(run, saved, tmp_path):
    assert "choose one of 'add', 'get', 'put'" in run("counter", "x\n1\n").err
    assert "would replace the input" in run("fees", CLEAN, "--output", tmp_path / "in.csv").err
    assert "write .npz" in run("fees", CLEAN, "--output", tmp_path / "out.npy").err
    assert "no folder" in run("fees", CLEAN, "--output", tmp_path / "no" / "out.csv").err
    assert "Python callback" in run("callback", "wrong\n1\n").err
    assert "--input" in tfkit_command("run", saved("fees")).err
    assert "No such file" in tfkit_command("run", saved("fees"), "--input", tmp_path / "x.csv").err
    assert tfkit_command("run", saved("counter"), "--signature", "get").out == "n\n0.0\n"


def test_a_terminal_gets_a_progress_bar(saved, tmp_path):
    (tmp_path / "in.csv").write_text("n\n" + "1\n" * 5000)
    reader, terminal = pty.openpty()
    os.set_blocking(reader, False)
    termios.tcsetwinsize(terminal, (24, 80))
    words = ["run", saved("plain.tflite"), "--signature", "double", "--input", "in.csv"]
    command = [sys.executable, "-m", "tfkit", *words, "--output", "out.csv"]
    subprocess.run(command, stderr=terminal, cwd=tmp_path, timeout=120, check=True)
    assert b"%|" in os.read(reader, 1 << 16)
    os.close(reader)
    os.close(terminal)
    assert (tmp_path / "out.csv").read_text() == "m\n" + "2\n" * 5000


@pytest.mark.parametrize(
    "last",
    ["Total,,15.75", ",TOTAL:,15.75", "16777224,Grand Total,15.75", "Summe,,", "合计,,15.75"],
)
def test_a_last_row_of_totals_is_left_out(run, last):
    done = run("fees", f"{CLEAN}{last}\n\n")
    assert done[:2] == (0, FEES)
    assert "row 4 holds the totals" in done.err


@pytest.mark.parametrize(
    ("model", "content", "rows", "is_noted"),
    [
        ("plain:double", "n\n1\n2\n4\n7\n", 4, True),
        ("plain:double", "who,n\na,1\nb,2\nTotal,9\n", 3, True),
        ("plain:echo", "s\nsubtotal\ntotal\n", 2, True),
        ("plain:double", "n\n1\n2\n3\n", 3, False),
        ("plain:double", "n\n0\n0\n0\n0\n", 4, False),
        ("plain:double", "who,n\na,1\nTotal Recall,1\n", 2, False),
    ],
)
def test_a_last_row_that_may_be_data_is_kept(run, model, content, rows, is_noted):
    done = run(model, content)
    assert (len(done.out.splitlines()) - 1, "may hold totals" in done.err) == (rows, is_noted)


def test_numbers_as_accountants_and_east_asian_keyboards_write_them(run):
    wide = "".join(chr(ord(c) + 0xFEE0) for c in "-1.5")
    for number in ("(1.5)", "1.5-", wide):
        assert run("plain:total", f"x\n4\n{number}\n").out == "sum\n2.5\n"
    for number in ("(-1.5)", "-1.5-", "1\N{SUPERSCRIPT TWO}", "()", "-"):
        assert "is not a number" in run("plain:total", f"x\n4\n{number}\n").err


def test_separate_accents_are_kept_with_a_note(run):
    done = run("plain:echo", "s\nZoe\N{COMBINING DIAERESIS}\n")
    assert (done.out, "accents apart" in done.err) == ("t\nZoe\N{COMBINING DIAERESIS}\n", True)
