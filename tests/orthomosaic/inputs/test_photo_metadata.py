import pytest
from PIL import ExifTags, Image

from landlens.orthomosaic.inputs.photo_metadata import read_photo_metadata


def test_read_photo_metadata_parses_resized_photo_with_negative_coordinates(tmp_path):
    exif = Image.Exif()
    gps_tags = {1: "S", 2: (6.0, 9.0, 36.0), 3: "W", 4: (39.0, 12.0, 0.0), 5: 1, 6: 3.0}
    size_tags = {ExifTags.Base.ExifImageWidth: 5472, ExifTags.Base.ExifImageHeight: 3648}
    exif[ExifTags.IFD.GPSInfo], exif[ExifTags.IFD.Exif] = gps_tags, size_tags
    xmp = b"""<d drone-dji:RelativeAltitude="+60.10"><drone-dji:GimbalPitchDegree>-89.9
        </drone-dji:GimbalPitchDegree>
        <drone-dji:CalibratedFocalLength>3648</drone-dji:CalibratedFocalLength></d>"""
    Image.new("RGB", (600, 400)).save(tmp_path / "a.jpg", exif=exif, xmp=xmp)
    photo = read_photo_metadata(tmp_path / "a.jpg", "a.jpg")
    assert (photo.lon, photo.lat, photo.altitude_m) == pytest.approx((-39.2, -6.16, -3))
    assert (photo.relative_altitude_m, photo.pitch) == (60.1, -89.9)
    assert photo.focal_length * photo.width == 400


def test_read_photo_metadata_parses_geotagged_tiff(tmp_path):
    gps_tags = {1: "N", 2: (6.0, 9.0, 36.0), 3: "E", 4: (39.0, 12.0, 0.0)}
    tags = {ExifTags.Base.Model: "Survey Camera", ExifTags.IFD.GPSInfo: gps_tags}
    Image.new("RGB", (600, 400)).save(tmp_path / "a.tif", tiffinfo=tags)
    photo = read_photo_metadata(tmp_path / "a.tif", "a.tif")
    assert (photo.lon, photo.lat) == pytest.approx((39.2, 6.16))
    assert (photo.camera_name, photo.is_georeferenced) == ("Survey Camera", False)


@pytest.mark.parametrize(
    ("size", "focal_length", "equivalent", "sensor_width"),
    [
        ((400, 300), 4.5, 24, 6.4),
        ((400, 225), 4.5, 24, 6.4),
        ((300, 200), 8.8, 24, 13.2),
        ((400, 225), 8.8, 24, 13.2),
        ((400, 300), 12.29, 24, 17.3),
    ],
)
def test_read_photo_metadata_relates_equivalent_focal_length_to_sensor_diagonal(
    tmp_path, size, focal_length, equivalent, sensor_width
):
    exif, tag = Image.Exif(), ExifTags.Base
    exif[ExifTags.IFD.Exif] = {tag.FocalLength: focal_length, tag.FocalLengthIn35mmFilm: equivalent}
    Image.new("RGB", size).save(tmp_path / "a.jpg", exif=exif)
    photo = read_photo_metadata(tmp_path / "a.jpg", "a.jpg")
    assert photo.focal_length == pytest.approx(focal_length / sensor_width, rel=0.025)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("D:RtkFlag='34' D:RtkStdLon='0.3' D:RtkStdLat='0.4' D:RtkStdHgt='0.9'", (0.4, 0.9)),
        ("D:RtkFlag='50' D:RtkStdLon='0.01' D:RtkStdLat='0.01' D:RtkStdHgt='0.05'", (0.03, 0.05)),
        ("D:RtkFlag='0' D:RtkStdLon='0.01' D:RtkStdLat='0.01'", (1.5, float("nan"))),
        ("Camera:GPSXYAccuracy='5/2' Camera:GPSZAccuracy='4'", (2.5, 4)),
    ],
)
def test_read_photo_metadata_parses_accuracy_tags(tmp_path, tags, expected):
    xmp = f"<d {tags.replace('D:', 'drone-dji:')}/>".encode()
    Image.new("RGB", (60, 40)).save(tmp_path / "a.jpg", xmp=xmp)
    photo = read_photo_metadata(tmp_path / "a.jpg", "a.jpg")
    assert (photo.accuracy_m, photo.vertical_accuracy_m) == pytest.approx(expected, nan_ok=True)
