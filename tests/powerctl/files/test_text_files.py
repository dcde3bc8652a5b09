import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from powerctl import read_gains

GAINS = [[-101.5, -112.25, -105.0], [-118.0, -103.5, -109.75]]
BARE = "-101.5,-112.25,-105\n-118,-103.5,-109.75\n"
LABELLED = "site,u1,u2,u3\nAP 1,-101.5,-112.25,-105\nAP 2,-118,-103.5,-109.75\n"
NUMBERED = "0,-101.5,-112.25,-105\n1,-118,-103.5,-109.75\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **keywords):
        path = tmp_path / "gains.CSV"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_gains(path, **keywords)

    return read


FORMS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", "   "),
    "comma and space": lambda text: text.replace(",", ", "),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "decimal commas and spaces": lambda text: text.replace(",", " ").replace(".", ","),
    "quoted": lambda text: "".join('"' + line.replace(",", '","') + '"\n' for line in text.splitlines()),
    "mark and CRLF": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "unicode minus": lambda text: text.replace("-", "−"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n\n,,,\n"),
    "trailing separators": lambda text: text.replace("\n", ",\n"),
    "empty first column": lambda text: "".join("," + line for line in text.splitlines(keepends=True)),
    "title": lambda text: "Campus gains; run 3, 3.5 GHz,,\n\n" + text,
    "title and spaces": lambda text: "Gains at 3.5 GHz\nRun 3\n" + text.replace(",", " "),
    "comments": lambda text: "# -1,-2,-3\n" + text + "% -4,-5,-6\n",
    "long preamble": lambda text: "# a setting\n" * 300 + text,
    "footer": lambda text: text + "Source: drive test of 2024\n",
}
TABLES = {
    "bare": BARE,
    "labelled": LABELLED,
    "header": "user 1,user 2,user 3\n" + BARE,
    "pandas": ",0,1,2\n" + NUMBERED,
    "pandas without index": "0,1,2\n" + BARE,
    "pandas without header": NUMBERED,
    "identifiers": "ap,101,205,17\n" + NUMBERED,
    "zero in the corner": "0,0,1,2\n" + NUMBERED,
    "R": LABELLED.removeprefix("site,"),
    "units": LABELLED.replace("u3\n", "u3\n,dB,dB,dB\n"),
    "settings": "noise,-94\n" + LABELLED,
}


@pytest.mark.parametrize("table", TABLES)
def test_every_way_of_saving_gives_the_same_gains(read, table):
    read_back = {name: read(form(TABLES[table])).gains_db.tolist() for name, form in FORMS.items()}
    assert read_back == dict.fromkeys(FORMS, GAINS)


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 5), st.integers(1, 5)),
        elements=st.integers(-1600, -600).map(lambda n: n / 10),
    ),
    st.sampled_from([",", ";", "\t", " "]),
    st.sampled_from(["", "{}", "node{}"]),
    st.sampled_from(["", "{}", "site{}"]),
)
def test_a_table_of_any_shape_round_trips(tmp_path_factory, gains, delimiter, header, label):
    rows = [[label.format(i)] * bool(label) + [f"{gain:g}" for gain in row] for i, row in enumerate(gains)]
    if header:
        rows.insert(0, ["name"] * bool(label) + [header.format(j) for j in range(gains.shape[1])])
    path = tmp_path_factory.mktemp("round") / "gains.txt"
    path.write_text("\n".join(map(delimiter.join, rows)))
    assert read_gains(path).gains_db.tolist() == gains.tolist()


def test_labels_come_back_as_written(read):
    table = read(LABELLED.replace("u1,u2,u3", '=1+1,"<b>a, b</b>",-2+3'))
    assert table.user_labels == ("=1+1", "<b>a, b</b>", "-2+3")
    assert table.ap_labels == ("AP 1", "AP 2")
    assert read(BARE).user_labels is read(BARE).ap_labels is None


def test_transposing_swaps_the_labels_too(read):
    text = LABELLED.replace("AP", "user")
    table = read(text, transpose=True)
    assert table.gains_db.T.tolist() == GAINS
    assert (table.user_labels, table.ap_labels) == (("user 1", "user 2"), ("u1", "u2", "u3"))
    with pytest.raises(ValueError, match=r"'user 1'.*pass transpose=True \(--transpose\)"):
        read(text)
    with pytest.raises(ValueError, match="leave out transpose"):
        read(LABELLED, transpose=True)


def test_no_path_and_units_in_cells(read):
    assert read("-Inf,-101 dB\n−∞,-1.02e2\n").gains_db.tolist() == [[-np.inf, -101], [-np.inf, -102]]


@pytest.mark.parametrize("hole", ["", "NaN", "n/a", "#N/A", "-", "oops", "-1O5", "'-105"])
@pytest.mark.parametrize("delimiter", [",", "\t"])
@pytest.mark.parametrize(("text", "margin"), [(BARE, 0), (LABELLED, 1)])
def test_a_hole_anywhere_is_refused_by_line(read, hole, delimiter, text, margin):
    for line in range(margin, margin + 2):
        for column in range(margin, margin + 3):
            rows = [row.split(",") for row in text.splitlines()]
            rows[line][column] = hole
            with pytest.raises(ValueError, match=rf"gains.CSV: line {line + 1}, column {column + 1} "):
                read("\n".join(map(delimiter.join, rows)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table of numbers"),
        ("a,b\nc,d\n", "no table of numbers"),
        (BARE.encode("utf-16"), "not UTF-8"),
        (BARE + "-100,-101\n", "line 3 has 2 cells, but other rows have 3"),
        (BARE + "-100,-101,-102,-103\n", "line 3 has 4 cells"),
        ("NA,NA,NA\n" + BARE, "line 1, column 1"),
        (BARE + "nan,nan,nan\n", "line 3, column 1 is nan"),
        ("NA,-100\nNA,-101\n", "line 1, column 1"),
        (BARE * 200 + "-100,,-101\n", "line 401, column 2 is empty"),
        ("receiver,user 1,user 2\n", "no table of numbers"),
        (LABELLED + "AP 3,,,\n", "line 4, column 2 is empty"),
        (LABELLED + "AP 3,NA,NA,NA\n", "line 4, column 2"),
        (LABELLED + "AP 3,lost,lost,lost\n", "line 4, column 2"),
        (LABELLED.replace("AP 1", "AP 0,,,\nAP 1"), "line 2 .* has no gains"),
        (LABELLED.replace("AP 1", "AP 0,lost,lost,lost\nAP 1"), "line 2"),
        ("site,a,b\nGym,,\nLibrary,-100,-101\n", "line 2 .* has no gains"),
        ("site,a,b\nLibrary,-100,-101\nGym,,\n", "line 3, column 2 is empty"),
        ("u0,u1,u2\n,-100,-101\n,-102,-103\n", "'u0' has no gains"),
        ("u1,u2,u3\n-100,-101,\n-102,-103,\n", "names 3 columns"),
        (LABELLED + "\n" + LABELLED, "line 5 .* keep one table"),
        (LABELLED + "Mean,-110,-108,-107\n", "'Mean' looks like a summary"),
        ("ap,user,gain\na,x,-100\na,y,-101\nb,x,-102\nb,y,-103\n", "one link per row"),
        ("0,0,0\n" + BARE, "line 1, column 1 is 0.*write -inf"),
        (LABELLED.replace("-", ""), "line 3, column 2 is 118.*path losses"),
        ("101,112\n118,103\n", "path losses"),
        ("4e-13,1e-13\n", "linear gain"),
        (",".join(["-100"] * 10_001), "limit is 10,000"),
        ("-100\n" * 10_001, "limit is 10,000"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_bad_tables_are_refused_with_the_cause(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "gains"),
    [
        ("3,12,7\n-4,9,-20\n", [[3, 12, 7], [-4, 9, -20]]),
        ("a,b\n12,7\n-4,9\n", [[12, 7], [-4, 9]]),
        ("site,a,b\nx,12,7\ny,4,-9\n", [[12, 7], [4, -9]]),
        ("0,1,2\n3.5,-12.5,7.5\n", [[3.5, -12.5, 7.5]]),
        (",0,1\n0,3,-12\n1,5,8\n", [[3, -12], [5, 8]]),
        ("12,7\n-4,9\n", None),
        ("0,1,2\n3,-12,7\n", None),
        ("101,205\n3.5,-12.5\n", None),
    ],
)
def test_gains_over_noise_are_told_from_numbering_or_refused(read, text, gains):
    if gains is None:
        with pytest.raises(ValueError, match=r"could be (labels or|two) gains"):
            read(text, over_noise=True)
    else:
        assert read(text, over_noise=True).gains_db.tolist() == gains
