import json
import pickle
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pyproj
import pytest
import rasterio
import shapely
from PIL import Image

from benchmarks.flights import (
    measure_point_cloud_offsets,
    measure_surface_errors,
    write_drifting_copies,
)
from landlens import InputError, make_mosaic, measure_buildings, open_source
from landlens.demo.synthetic.flight import FlightConditions
from landlens.engine.executors import ThreadExecutor
from landlens.orthomosaic.compositing import renderer
from landlens.orthomosaic.inputs.photo_metadata import Photo
from tests.helpers import read_vector, run_cli
from tests.orthomosaic.ground_truth import (
    measure_ground_offsets,
    project_ground_point,
    segment_magenta_roofs,
    write_control_file,
)


def copy_files(files, directory):
    directory.mkdir(exist_ok=True)
    return [shutil.copy(file, directory / file.name) for file in files]


def rewrite_photo(file, target=None, pixels=None, xmp_edit=(b"", b""), keep_tags=True):
    """Save `file` again, with new pixels, with an (old, new) XMP substitution or without tags."""
    with Image.open(file) as image:
        image.load()
    tags = {"exif": image.info["exif"], "xmp": image.info["xmp"].replace(*xmp_edit)}
    image = image if pixels is None else Image.fromarray(pixels)
    image.save(target or file, quality=92, **(tags if keep_tags else {}))


def test_make_mosaic_georeferences_simulated_flight(flight, photos, mosaic):
    assert mosaic.photos_used == mosaic.photos_total == len(photos.files)
    assert mosaic.notes == []
    assert mosaic.flight_dates == ["2026-06-01"]
    (camera,) = mosaic.cameras
    assert camera["name"] == "Simulated"
    assert camera["focal_length_px"] == pytest.approx(flight.camera.focal_pixels, rel=0.02)
    assert mosaic.pixel_size_m == pytest.approx(0.15, rel=0.03)
    assert np.median(measure_ground_offsets(mosaic, flight.scene)) < 0.6
    headings = np.array([photo["heading_deg"] for photo in mosaic.photos])
    errors = headings - np.degrees([exposure.heading for exposure in photos.exposures])
    assert abs((errors + 180) % 360 - 180).max() < 1
    with rasterio.open(mosaic.files["ortho.tif"]) as dataset:
        assert dataset.crs == flight.scene.grid.crs
        assert dataset.colorinterp[3].name == "alpha"
        assert dataset.tags(ns="IMAGE_STRUCTURE")["LAYOUT"] == "COG"


def test_make_mosaic_has_full_coverage_and_uniform_exposure(flight, mosaic):
    values, valid = open_source(mosaic.files["ortho.tif"]).read(flight.scene.grid)
    interior = np.s_[260:740, 320:800]
    assert valid[interior].all()
    gains = values[1][interior] / flight.scene.image[interior][..., 1]
    assert np.median(gains.reshape(6, 80, 6, 80), axis=(1, 3)).std() < 0.025


def test_make_mosaic_measures_surface_and_terrain(flight, mosaic):
    scene = flight.scene
    columns, rows = scene.grid.to_pixels(
        *shapely.get_coordinates(shapely.point_on_surface(scene.footprints)).T
    )
    surface, terrain = (
        open_source(mosaic.files[name]).read(scene.grid).values[0]
        for name in ("dsm.tif", "dtm.tif")
    )
    heights = (surface - terrain)[rows.astype(int), columns.astype(int)]
    assert heights == pytest.approx(scene.heights, abs=0.3)
    # The simulated ground is 35 m above sea level.
    assert np.percentile(terrain[300:700, 360:760], (1, 99)) == pytest.approx(35, abs=0.8)


def test_make_mosaic_renders_roofs_at_true_size_and_position(flight, mosaic):
    roofs = shapely.union_all(segment_magenta_roofs(open_source(mosaic.files["ortho.tif"])))
    expected = shapely.union_all(flight.scene.footprints)
    assert roofs.area == pytest.approx(expected.area, rel=0.02)
    assert (roofs & expected).area > 0.88 * (roofs | expected).area


def test_make_mosaic_fills_blank_ground_and_reports_gaps(flight, tmp_path):
    image = flight.scene.image.copy()
    image[410:590, 470:650] = 40, 70, 90
    scene = replace(flight.scene, image=image, footprints=np.array([]), heights=np.array([]))
    centre = flight.stations.mean(axis=0)
    offsets = [(x, y, 0) for x in (-14, 14, 100) for y in (-10, 10)]
    replace(flight, scene=scene, stations=centre + offsets, headings=np.zeros(6)).write_photos(
        tmp_path
    )
    result = make_mosaic(tmp_path, pixel_size=0.3)
    (surface,), valid = open_source(result.files["dsm.tif"]).read(scene.grid)
    assert valid[410:590, 470:650].all()
    assert np.percentile(surface[410:590, 470:650], (1, 99)) == pytest.approx(35, abs=1)
    assert result.dsm_filled_area_m2 > 100
    gap = result.coverage_gaps[0]
    to_utm = pyproj.Transformer.from_crs(4326, scene.grid.crs, always_xy=True).transform
    assert to_utm(gap["lon"], gap["lat"])[0] - centre[0] == pytest.approx(57, abs=15)
    assert any("Fly again" in note for note in result.notes)


def test_make_mosaic_estimates_drifting_gps(flight, photos, tmp_path):
    write_drifting_copies(photos.files, tmp_path, seed=1)
    result = make_mosaic(tmp_path, pixel_size=0.5, dsm=False)
    assert (result.photos_used, result.photos_unmatched) == (len(photos.files), [])
    assert any("GPS positions are inaccurate" in note for note in result.notes)
    positions = np.array([photo["x"] + 1j * photo["y"] for photo in result.photos])
    expected = np.array([exposure.position[:2] for exposure in photos.exposures]) @ [1, 1j]
    assert np.median(abs(positions - expected)) < result.position_uncertainty_m < 50
    factor = np.polyfit(expected - expected.mean(), positions - positions.mean(), 1)[0]
    assert abs(abs(factor) - 1) < result.scale_uncertainty
    # The shape is that of the photos, whatever the GPS does.
    assert np.std(positions - factor * expected) < 0.3
    assert max(photo["tilt_deg"] for photo in result.photos) < 4


@pytest.mark.parametrize(("order", "max_error"), [(None, 0.1), (1, 0.6)])
def test_make_mosaic_reports_errors_of_check_points(flight, photos, tmp_path, order, max_error):
    # The survey is 20 m east of the GPS positions, and its datum is 500 m lower.
    gcp = write_control_file(flight, photos, tmp_path, offset=(20, 0, 500))
    with gcp.open("a") as stream:
        x, y = flight.stations.mean(axis=0)[:2] + np.array([-12, 30])
        for column, row, name in project_ground_point(flight.camera, photos, x, y):
            stream.write(f"{x + 21} {y - 2} 503 {column} {row} {name} displaced\n")
    options = {"order": order, "pixel_size": 0.5, "dsm": False}
    result = make_mosaic(photos.directory, gcp=gcp, check_points="T4, displaced", **options)
    assert result.control_fit == ("polynomial of order 1" if order else "bundle adjustment")
    assert not {"t4", "displaced"} & {mark["target"] for mark in result.control_marks}
    errors = {p["target"]: (p["east_m"], p["north_m"], p["up_m"]) for p in result.check_points}
    assert errors["t4"] == pytest.approx((0, 0, 0), abs=max_error)
    assert errors["displaced"] == pytest.approx((1, -2, 3), abs=max_error)
    rmse = result.check_rmse_x_m, result.check_rmse_y_m, result.check_rmse_z_m
    assert rmse == pytest.approx(np.array([1, 2, 3]) / np.sqrt(2), abs=max_error)


@pytest.mark.parametrize("out_crs", ["EPSG:4326", "+proj=utm +zone=24 +datum=WGS84 +units=ft"])
def test_make_mosaic_writes_out_crs(flight, photos, tmp_path, out_crs):
    copy_files(photos.files[:2], tmp_path)
    expected, result = (
        make_mosaic(tmp_path, pixel_size=0.6, out_crs=crs) for crs in (None, out_crs)
    )
    assert result.pixel_size_m == 0.6
    for name, tolerance in (("ortho.tif", 3), ("dsm.tif", 0.1)):
        source, reference = (open_source(run.files[name]) for run in (result, expected))
        assert source.grid.crs == rasterio.CRS.from_user_input(out_crs)
        assert name == "ortho.tif" or source.bands[0].unit == "m"
        (values, valid), (expected_values, expected_valid) = (
            source.read(reference.grid),
            reference.read(),
        )
        assert valid.sum() == pytest.approx(expected_valid.sum(), rel=0.08)
        assert np.median(abs(values - expected_values)[:, valid & expected_valid]) < tolerance


def test_measure_buildings_follows_ground_control(flight, photos, tmp_path):
    gcp = write_control_file(flight, photos, tmp_path, offset=(20, 0, 500))
    result = measure_buildings(photos.directory, gcp=gcp)
    assert {"ortho.tif", "dsm.tif", "dtm.tif", "buildings.csv"} <= set(result.files)
    assert result.summary["scale_uncertainty"] < 0.01
    terrain, valid = open_source(result.files["dtm.tif"]).read()
    assert np.median(terrain[0, valid]) == pytest.approx(500, abs=0.15)
    polygons, fields = read_vector(result.files["buildings.gpkg"])
    footprints = shapely.transform(flight.scene.footprints, lambda xy: xy + np.array([20, 0]))
    predicted, reference = shapely.STRtree(footprints).query(shapely.centroid(polygons), "within")
    assert len(predicted) >= 3
    assert fields["height_found"][predicted].all()
    assert fields["height_m"][predicted] == pytest.approx(flight.scene.heights[reference], abs=0.3)
    area_ratios = fields["area_m2"][predicted] / shapely.area(footprints[reference])
    assert np.median(area_ratios) == pytest.approx(1, abs=0.1)


def test_make_mosaic_resumes_with_identical_pixels(photos, tmp_path, monkeypatch):
    def map_pickled(_, function, items):
        """Serialise each task, as a cluster does."""
        return (pickle.loads(pickle.dumps(partial(function, item)))() for item in items)

    def raise_interrupt(*_):
        raise KeyboardInterrupt

    copy_files(photos.files[4:7], tmp_path / "in")
    with monkeypatch.context() as scoped_patch:
        scoped_patch.setattr(ThreadExecutor, "map", map_pickled)
        mosaic = make_mosaic(tmp_path / "in", block_size=270)
    with monkeypatch.context() as scoped_patch, pytest.raises(KeyboardInterrupt):
        scoped_patch.setattr(renderer, "_blend_tiles", raise_interrupt)
        make_mosaic(tmp_path / "in", tmp_path / "out", workers=1)
    monkeypatch.setattr(Photo, "decode_image", raise_interrupt)
    resumed = make_mosaic(tmp_path / "in", tmp_path / "out", block_size=390, workers=3)
    for name in ("ortho.tif", "dsm.tif", "dtm.tif"):
        assert np.array_equal(resumed.read(name), mosaic.read(name), equal_nan=True)


def test_make_mosaic_reports_skipped_files(photos, tmp_path):
    directory = tmp_path / "in"
    files = copy_files(photos.files, directory)
    (directory / "notes.txt").write_text("windy")
    (directory / ".DS_Store").write_bytes(b"")
    (directory / "empty.jpg").write_bytes(b"")
    files[1].write_bytes(files[1].read_bytes()[:9000])
    rewrite_photo(files[2], directory / "horizon.jpg", xmp_edit=(b"-90.00", b"-20.00"))
    noise = np.random.default_rng(0).integers(0, 255, (376, 500, 3), np.uint8)
    rewrite_photo(files[2], directory / "screenshot.jpg", noise, keep_tags=False)
    rewrite_photo(files[-1], pixels=np.full((376, 500, 3), 90, np.uint8))
    rewrite_photo(files[4], keep_tags=False)
    for file in files[5:8]:
        rewrite_photo(file, xmp_edit=(b'YawDegree="', b'YawDegree="77" was="'))
    (tmp_path / "geo.txt").write_text("EPSG:4326\ndistant.jpg 10.5 47.1\n")
    rewrite_photo(files[2], directory / "distant.jpg", noise[::-1])
    altitude_edit = b'RelativeAltitude="', b'RelativeAltitude="+0.20" was="'
    rewrite_photo(files[2], directory / "takeoff.jpg", noise[:, ::-1], altitude_edit)
    shutil.copy(files[3], directory / "0 copy of a valid photo.JPG")
    Image.open(files[3]).convert("L").save(directory / "nir.TIF")
    copy_files(photos.files[:1], directory / "rejects")

    process = run_cli(
        "mosaic", directory, "-o", tmp_path / "out", "--geo", tmp_path / "geo.txt", "--no-dsm"
    )
    assert process.returncode == 0, process.stderr
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    expected_reasons = {
        "empty.jpg": "corrupt",
        files[1].name: "corrupt",
        "horizon.jpg": "oblique",
        "screenshot.jpg": "no position",
        "distant.jpg": "far from the rest",
        "takeoff.jpg": "above the ground",
        "0 copy of a valid photo.JPG": "duplicate",
        "nir.TIF": "single band",
    }
    assert summary["photos_left_out"].keys() == expected_reasons.keys()
    for name, reason in expected_reasons.items():
        assert reason in summary["photos_left_out"][name]
    assert summary["photos_used"] == len(files) - 1
    assert summary["photos_unmatched"] == [files[-1].name]
    assert summary["stray_files"] == ["notes.txt"]
    for name in [*expected_reasons, "notes.txt", "rejects", files[-1].name]:
        assert name in process.stdout
    positions = {photo["name"]: (photo["x"], photo["y"]) for photo in summary["photos"]}
    for index in (4, -1):
        expected = photos.exposures[index].position[:2]
        assert positions[files[index].name] == pytest.approx(expected, abs=1.5)


def test_make_mosaic_removes_blur_without_dji_tags(flight, tmp_path):
    noise = np.random.default_rng(0).integers(-25, 25, (*flight.scene.grid.shape, 1))
    scene = replace(flight.scene, image=(flight.scene.image + noise).clip(0, 255).astype(np.uint8))
    blurred = replace(flight, scene=scene, conditions=FlightConditions(gps_m=0.3, blur_pixels=4))
    blurred.write_photos(tmp_path, dji_tags=False)
    result = make_mosaic(tmp_path, dsm=False)
    assert result.photos_used == len(flight.stations)
    assert np.median(measure_ground_offsets(result, flight.scene)) < 1
    lengths = np.array([photo["blur_px"] for photo in result.photos], float)
    assert np.isfinite(lengths).mean() > 0.7
    assert np.nanmedian(lengths) == pytest.approx(4, abs=0.5)


def test_make_mosaic_does_not_deblur_sharp_photos(photos, tmp_path):
    # These tags predict four pixels of blur.
    speed_tags = b'drone-dji:FlightXSpeed="320" drone-dji:FlightYSpeed="0" '
    for file in copy_files(photos.files[:4], tmp_path):
        rewrite_photo(file, xmp_edit=(b"drone-dji:Rel", speed_tags + b"drone-dji:Rel"))
    assert [photo["blur_px"] for photo in make_mosaic(tmp_path, dsm=False).photos] == [None] * 4


def test_make_mosaic_positions_single_photo_from_tags(photos):
    result = make_mosaic(photos.files[0], pixel_size=0.3)
    assert result.photos_unmatched == ["simulated_0001.jpg"]
    assert np.isnan(result.read("dsm.tif")).all()
    assert any("No two photos overlap" in note for note in result.notes)
    assert result.covered_area_m2 == pytest.approx(75 * 56.4, rel=0.06)
    expected_heading = np.degrees(photos.exposures[0].heading) % 360
    assert result.photos[0]["heading_deg"] == pytest.approx(expected_heading, abs=0.1)


def test_make_mosaic_accepts_positions_as_geodataframe(photos, tmp_path):
    geopandas = pytest.importorskip("geopandas")
    names = [file.name for file in copy_files(photos.files[:3], tmp_path / "in")]
    xs, ys, _ = np.array([exposure.position for exposure in photos.exposures[:3]]).T + 20
    lines = [f"{name} {x} {y}" for name, x, y in zip(names, xs, ys, strict=True)]
    (tmp_path / "geo.txt").write_text("\n".join(["EPSG:32624", *lines]))
    points = geopandas.GeoDataFrame(
        {"image_name": names}, geometry=shapely.points(xs, ys), crs=32624
    )
    expected = make_mosaic(tmp_path / "in", geo=tmp_path / "geo.txt", pixel_size=0.5, dsm=False)
    result = make_mosaic(tmp_path / "in", geo=points, pixel_size=0.5, dsm=False)
    assert [photo["x"] for photo in result.photos] == pytest.approx(xs, abs=1)
    assert result.photos == expected.photos
    assert np.array_equal(result.read("ortho.tif"), expected.read("ortho.tif"))


def test_make_mosaic_uses_control_without_gps_and_rejects_outlier(flight, photos, tmp_path):
    files = copy_files(photos.files, tmp_path / "in")
    for file in files:
        rewrite_photo(file, keep_tags=False)
    with pytest.raises(InputError, match=r"No photo .* GPS position.*`gcp`"):
        make_mosaic(tmp_path / "in", tmp_path / "out")
    assert not (tmp_path / "out").exists()

    centre, lines = flight.stations.mean(axis=0)[:2], ["WGS84 UTM 24N"]
    offsets = np.array([(-35, -30), (33, -28), (2, 4), (-30, 33), (36, 35)])
    for index, (x, y) in enumerate(centre + offsets):
        for column, row, name in project_ground_point(flight.camera, photos, x, y):
            lines.append(f"{x} {y} 0 {column} {row} {name} t{index}")
    lines.append(f"{centre[0] + 2} {centre[1] + 4} 0 20 20 {files[0].name} outlier")
    (tmp_path / "in/gcp_list.txt").write_text("\n".join(lines))
    result = make_mosaic(tmp_path / "in", dsm=False)
    assert [mark["target"] for mark in result.control_marks if mark["rejected"]] == ["outlier"]
    assert result.control_rms_m < 0.15
    assert np.median(measure_ground_offsets(result, flight.scene)) < 0.2


def test_make_mosaic_reads_video_and_reports_invalid_ones(flight, tmp_path):
    flight.write_video(tmp_path / "DJI_0001.MP4", rate=1)
    Image.new("RGB", (200, 200)).save(tmp_path / "map.png")
    (tmp_path / "DJI_0002.MP4").write_bytes(b"")
    result = make_mosaic(tmp_path, dsm=False)
    assert result.stray_files == ["map.png"]
    assert result.notes[-1].startswith("DJI_0002.MP4 has no positions")
    assert result.photos_used == result.photos_total > 8
    assert np.median(measure_ground_offsets(result, flight.scene)) < 1
    (tmp_path / "DJI_0001.MP4").write_bytes(b"not a video")
    with pytest.raises(InputError, match="corrupt or not a video"):
        make_mosaic(tmp_path)
    (tmp_path / "DJI_0001.SRT").unlink()
    with pytest.raises(InputError, match=r"DJI_0001\.SRT is missing.*Mini 2.*ffmpeg"):
        make_mosaic(tmp_path / "DJI_0001.MP4")


def test_make_mosaic_estimates_untagged_tilt(flight, tmp_path):
    stations = flight.stations.mean(axis=0) + np.arange(-3, 3)[:, None] * [0, 14, 0]
    strip = replace(flight, stations=stations, headings=np.zeros(6))
    exposures, rng = strip.write_photos(tmp_path), np.random.default_rng(0)
    for file, exposure in zip(sorted(tmp_path.iterdir()), exposures, strict=True):
        tilted = exposure._replace(pitch=np.radians(25))
        pixels = flight.scene.render_photo(flight.camera, tilted, rng)
        rewrite_photo(file, pixels=pixels, xmp_edit=(b"GimbalPitch", b"Other"))
    for photo in make_mosaic(tmp_path, pixel_size=0.5, dsm=False).photos:
        assert (photo["tilt_deg"], photo["height_m"]) == pytest.approx((25, 50), abs=3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pixel_size": -1}, "`pixel_size` must be"),
        ({"order": 7}, r"`order` must be in \[1, 3\]"),
        ({"order": 2}, "Set `gcp`"),
        ({"check_points": "a"}, "`check_points` .* Set `gcp`"),
        ({"out_crs": "nonsense"}, "not a known CRS"),
    ],
)
def test_make_mosaic_rejects_invalid_parameters(photos, options, message):
    with pytest.raises(InputError, match=message):
        make_mosaic(photos.directory, **options)


def test_make_mosaic_rejects_directory_without_photos(tmp_path):
    with pytest.raises(InputError, match="contains no photos"):
        make_mosaic(tmp_path)
    (tmp_path / "a.jpg").write_bytes(b"x")
    with pytest.raises(InputError, match=r"no usable photo: a\.jpg \(corrupt"):
        make_mosaic(tmp_path)


def test_make_mosaic_matches_brighton_beach_reference(data):
    directory = data / "flights/brighton_beach"
    result = make_mosaic(directory, pixel_size=0.15)
    assert (result.photos_used, result.photos_unmatched) == (18, [])
    reference = directory / "reference_points.laz"
    offsets = measure_point_cloud_offsets(result.files["ortho.tif"], reference)
    assert np.median(np.hypot(*(offsets - np.median(offsets, axis=0)).T)) < 1
    covered_fraction, errors = measure_surface_errors(result.files["dsm.tif"], reference)
    assert covered_fraction > 0.9
    assert np.median(abs(errors)) < 0.3


def test_make_mosaic_rejects_outlier_mark_of_coal_oil_point(data):
    directory = data / "flights/coal_oil_point"
    result = make_mosaic(
        directory / "images", gcp=directory / "gcp_list.txt", pixel_size=0.1, dsm=False
    )
    assert (result.photos_used, result.crs) == (22, "EPSG:32611")
    outliers = [(m["target"], m["photo"]) for m in result.control_marks if m["rejected"]]
    assert outliers == [("gcp04", "IMG_0031.jpg")]
    with rasterio.open(result.files["ortho.tif"]) as dataset:
        assert shapely.box(*dataset.bounds).contains(shapely.Point(235262.54, 3811203.5))
