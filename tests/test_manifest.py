"""The manifest reader that the evaluation and the catalogue share."""

import re

import pytest

from tools.manifest import read_rows

HEADER = "source,reference,source_prompt,prompt,keep,change,task\n"
ROW = "a.png,b.png,a mug,a teapot,,,replace\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, encoding="utf-8"):
        (tmp_path / "rows.csv").write_bytes(text.encode(encoding))
        return read_rows(tmp_path / "rows.csv")

    return write_and_read


@pytest.mark.parametrize(
    ("caption", "encoding"), [("茶壶", "gbk"), ("急須", "shift_jis"), ("чайник", "cp1251"), ("théière", "mac_roman")]
)
def test_a_guess_shows_its_encoding_a_caption_as_read_and_the_remedy(read, capsys, caption, encoding):
    _, row = read(HEADER + ROW + ROW.replace("a teapot", caption), encoding)
    notice = capsys.readouterr().err
    taken = re.search(r"read as (\w+)", notice)[1]
    assert row.cells["prompt"] == caption.encode(encoding).decode(taken)
    assert f'line 3, prompt reads "{row.cells["prompt"]}"' in notice
    assert "CSV UTF-8" in notice


@pytest.mark.parametrize(
    ("caption", "encoding"),
    [
        ("桌子上的一个茶壶，旁边是砖墙", "gbk"),
        ("木のテーブルの上のティーポット", "shift_jis"),
        ("чайник на деревянном столе у стены", "cp1251"),
    ],
)
def test_a_sentence_is_enough_to_tell_the_code_page(read, caption, encoding):
    (row,) = read(HEADER + ROW.replace("a teapot", caption), encoding)
    assert row.cells["prompt"] == caption


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("caption", ["a teapot", "茶壶", "Fië Väfé-Laçsümö", "Ã©"])
def test_unicode_is_read_without_a_word(read, capsys, caption, encoding):
    (row,) = read(HEADER + ROW.replace("a teapot", caption), encoding)
    assert row.cells["prompt"] == caption
    assert capsys.readouterr().err == ""


def test_a_misspelt_mask_column_is_pointed_out(read, capsys):
    read(HEADER.replace("\n", ",masks\n") + ROW)
    assert "ignoring masks" in capsys.readouterr().err


def test_columns_that_may_be_empty_may_be_left_out(read):
    (row,) = read("Task,Prompt,Source,Reference\nadd,a teapot,a.png,b.png\n")
    assert (row.cells["prompt"], row.cells["keep"], row.cells["mask"]) == ("a teapot", "", "")


def test_an_open_quote_in_a_long_file_is_explained(read):
    with pytest.raises(ValueError, match="Close any open quote"):
        read(HEADER + '"' + ROW * 5000)


def test_a_repeated_column_is_refused(read):
    with pytest.raises(ValueError, match="more than one column called prompt"):
        read(HEADER.replace("\n", ",Prompt\n") + ROW)
