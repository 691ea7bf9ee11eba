import re

from landlens import measure_buildings
from landlens.workflow.polygons import report
from tests.workflow.polygons.scenes import build_box, build_frame


def test_report_lists_every_affected_zone_and_limits_images(image, monkeypatch):
    monkeypatch.setattr(report, "MAX_ZONE_IMAGES", 3)
    parcels = [build_box(x, 0, x + 2, 45) for x in range(0, 60, 2)]
    zones = build_frame(parcels, parcel=[f"<p{index}>" for index in range(30)])
    outlines = build_frame([build_box(2 * i + 0.5, 1, 2 * i + 1.5, 2 + i) for i in range(20)])
    html = measure_buildings(image, outlines=outlines, zones=zones).report.read_text("utf-8")
    section = html.split("<h2>Zones</h2>")[1].split("</section>")[0]
    assert re.findall(r"&lt;p(\d+)&gt;", section) == [str(index) for index in range(19, -1, -1)]
    assert section.count("<img") == 3
    assert "limited to the first 3 zones" in section
