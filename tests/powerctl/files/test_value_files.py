import numpy as np
import pytest

from powerctl.files.value_files import read_values

USERS = ("lab", "library", "gym")


@pytest.mark.parametrize(
    "text",
    [
        "0.5\n2e6\n3\n",
        "\ufeff0.5,2e6,3\r\n",
        "0.5 2e6\t3",
        "Payloads of run 3\n\nbits\n0.5\n\n2e6\n3\n# the end\n",
        ",bits\n0,0.5\n1,2e6\n2,3\n",
        "user;bits\n1;0.5\n2;2e6\n3;3\n",
        "user,bits\ngym,3\nlab,0.5\nlibrary,2e6\n",
        "gym\t3\nlab\t0.5\nlibrary\t2e6\n",
        "gym,lab,library\n3,0.5,2e6\n",
    ],
)
def test_values_come_in_the_order_of_the_gain_files_users(tmp_path, text):
    (tmp_path / "bits.csv").write_bytes(text.encode())
    assert read_values(tmp_path / "bits.csv", USERS) == [0.5, 2e6, 3]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bits\n", "no numbers"),
        ("0,1\n1,5\n2,5\n", "decimal points"),
        ("1,000\n2,000\n3,000\n", "decimal points"),
        ("lab;1,000\nlibrary;2,000\ngym;3,000\n", "line 1, column 2 is '1,000'"),
        ("1\nn/a\n3\n", "line 2, column 1 is 'n/a'"),
        ('bits\n"1,500,000"\n2\n3\n', "line 2, column 1 is '1,500,000'"),
        ("1,,3\n", "line 1, column 2 is ''"),
        ("user,bits\n2,5\n0,6\n1,7\n", "line 2.*a column of labels"),
        ("lab,1\nlibrary,2\npool,3\n", "'gym' is in only one"),
        ("lab,1\nlibrary,2\ngym,3\ngym,4\n", "repeats a label"),
    ],
)
def test_a_file_that_leaves_doubt_is_refused(tmp_path, text, message):
    (tmp_path / "bits.csv").write_text(text)
    with pytest.raises(ValueError, match=f"bits.csv: .*{message}"):
        read_values(tmp_path / "bits.csv", USERS)


def test_npy(tmp_path):
    np.save(tmp_path / "bits.npy", [[1], [2], [3]])
    assert read_values(tmp_path / "bits.npy") == [1, 2, 3]
    np.save(tmp_path / "bits.npy", np.ones((2, 2)))
    with pytest.raises(ValueError, match="one real number per user"):
        read_values(tmp_path / "bits.npy")
