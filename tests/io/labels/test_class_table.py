import pytest

from landlens import InputError
from landlens.io.labels.class_table import read_class_table


@pytest.mark.parametrize(
    "text",
    [
        'id,name,pixels\n1,"Oak, red",7\n20,水体,9\n',
        "\ufeffLegend of 2024\r\n\r\nCODE;NAME\r\n1;Oak, red\r\n;\r\n20; 水体 \r\n",
        '"1"\t"Oak, red"\n"20"\t"水体"',
        "1 Oak, red\n20.0  水体",
        '"Oak, red",1\n水体,20',
        "Class;Pixels;Code\nOak, red;7;1\n水体;9;20\nTotal;16;",
        '"","number","cover"\n"1",1,"Oak, red"\n"2",20,"水体"',
        'OBJECTID,Value,Count,Colour,Class_name\n1,1,7,green,"Oak, red"\n2,20,9,blue,水体',
        '# QGIS\nINTERPOLATION:EXACT\n1,0,99,0,255,"Oak, red"\n20,0,0,99,255,水体',
        "Survey;2024\ncode;name\n1;Oak, red\n20;水体",
    ],
)
def test_read_class_table_accepts_common_layouts(tmp_path, text):
    (tmp_path / "names.csv").write_bytes(text.encode())
    assert read_class_table(tmp_path / "names.csv", None) == {1: "Oak, red", 20: "水体"}


def test_read_class_table_requires_encoding_for_non_utf8(tmp_path):
    path = tmp_path / "names.csv"
    path.write_bytes("1,水体".encode("gbk"))
    with pytest.raises(InputError, match='`encoding="gbk"`'):
        read_class_table(path, None)
    assert read_class_table(path, "gbk") == {1: "水体"}


@pytest.mark.parametrize(
    ("text", "message"), [("1,Oak\n1,Ash", "both 'Oak' and 'Ash'"), ("Oak\nAsh", "no classes")]
)
def test_read_class_table_rejects_duplicate_or_missing_codes(tmp_path, text, message):
    (tmp_path / "names.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_class_table(tmp_path / "names.csv", None)
