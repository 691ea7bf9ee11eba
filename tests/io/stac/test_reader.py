import json

import numpy as np
import pystac
import pystac_client
import pytest
import shapely
from rasterio.warp import transform_bounds

import landlens
from landlens import InputError, open_source
from landlens.errors import RemoteReadError
from landlens.io.area_of_interest import crop_to_area
from landlens.io.discovery.dated_images import open_dated_images
from landlens.io.gdal import remote
from tests.helpers import UTM, build_transform, write_raster
from tests.io.samples import (
    IS_CLOUD,
    NAMES,
    SCENE,
    SCL,
    assert_scene,
    create_item,
    save_catalogue,
    serve_directory,
    write_layers,
)

BOUNDS = 500_050, 3_599_600, 500_400, 3_599_950
AREA = transform_bounds(UTM, "EPSG:4326", *BOUNDS)
SELECTION = {"area": AREA, "dates": "2023-06-01..2023-06-30", "max_cloud": 30}


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    """One item passes SELECTION, and each of the others fails one condition."""
    directory = tmp_path_factory.mktemp("catalogue")
    changed = SCENE + np.random.default_rng(0).integers(0, 20, SCENE.shape).astype("uint16")
    changed[:, 30:42, 10:22] += 900
    items = [
        create_item(directory, "june", "2023-06-01", SCENE, SCL, cloud_cover=12),
        create_item(directory, "cloudy", "2023-06-11", SCENE + 5, cloud_cover=80),
        create_item(directory, "east", "2023-06-01", SCENE + 9, west=500_480),
        create_item(directory, "july", "2023-07-01", changed),
    ]
    return save_catalogue(directory, items)


@pytest.fixture
def api(catalogue):
    """A server whose search ignores its query and returns one item on each page."""
    with serve_directory(catalogue.parent) as server:
        root = pystac.Catalog.from_file(f"{server.url}/catalog.json")
        items = [
            item.make_asset_hrefs_absolute().to_dict(transform_hrefs=False)
            for item in root.get_items()
        ]
        server.queries = []

        def search_items(query):
            server.queries.append(query)
            page = int(query.get("page", 0))
            links = [{"rel": "next", "href": f"{server.origin}/v1/search?page={page + 1}"}]
            features = [{**item, "links": []} for item in items[page : page + 1]]
            return {"type": "FeatureCollection", "features": features, "links": links}

        links = [
            {"rel": "search", "type": "application/geo+json", "href": f"{server.origin}/v1/search"}
        ]
        landing_page = {
            **pystac.Catalog("api", "API").to_dict(),
            "links": links,
            "conformsTo": [f"https://api.stacspec.org/v1.0.0/{n}" for n in ("core", "item-search")],
        }
        server.routes = {"/v1": lambda _: landing_page, "/v1/search": search_items}
        yield server


def test_open_source_reads_item_and_catalogue_in_every_form(catalogue):
    item_path = catalogue.parent / "june" / "june.json"
    root = pystac.Catalog.from_file(catalogue)
    assert_scene(open_source(item_path))
    assert_scene(open_source(pystac.Item.from_file(item_path)))
    for image in (catalogue, catalogue.parent, root, list(root.get_items())):
        assert_scene(open_source(image, **SELECTION))
    assert_scene(open_source(catalogue, **{**SELECTION, "area": shapely.box(*BOUNDS)}))


def test_open_source_reads_remote_catalogue_and_api(api):
    client = pystac_client.Client.open(f"{api.origin}/v1")
    images = (
        f"{api.url}/catalog.json",
        f"{api.origin}/v1/search",
        client.search(method="GET"),
        client,
    )
    for image in (*images, f"{api.origin}/v1"):
        assert_scene(open_source(image, **SELECTION))
    query = next(query for query in reversed(api.queries) if "page" not in query)
    assert query["datetime"] == "2023-06-01T00:00:00Z/2023-06-30T23:59:59Z"
    assert json.loads(f"[{query['bbox']}]") == pytest.approx(AREA)
    assert {path.split("/")[2] for path, _ in api.requests if path.endswith(".tif")} == {"june"}


def test_open_source_reads_only_the_tiles_of_the_area(tmp_path):
    values = np.random.default_rng(0).integers(200, 900, (4, 768, 768), "uint16")
    item = create_item(
        tmp_path, "large", "2023-06-01", values, driver="COG", blocksize=128, overviews="NONE"
    )
    save_catalogue(tmp_path, [item])
    with serve_directory(tmp_path) as server:
        assert (
            crop_to_area(open_source(f"{server.url}/catalog.json", area=AREA), AREA)
            .read()
            .valid.any()
        )
    total_size = sum(path.stat().st_size for path in tmp_path.rglob("*.tif"))
    assert sum(size for _, size in server.requests) < total_size / 4


def test_open_source_mosaics_items_of_one_date(catalogue):
    values, valid = open_source(catalogue, dates="2023-06-01").read()
    np.testing.assert_array_equal(valid, np.hstack([~IS_CLOUD, np.ones_like(IS_CLOUD)]))
    np.testing.assert_allclose(values[..., 48:], (SCENE + 9) / 1e4, atol=1e-6)


def test_open_source_names_the_conditions_that_exclude_all_items(catalogue):
    with pytest.raises(
        InputError, match=r"`max_cloud` excludes 2, `area` excludes 1, `dates` excl"
    ):
        open_source(catalogue, **{**SELECTION, "max_cloud": 5})


def test_open_source_names_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(remote, "_RETRY_DELAYS_S", (0,))
    with serve_directory(tmp_path) as server:
        with pytest.raises(InputError, match="HTTP 404"):
            open_source(f"{server.url}/missing.json")
        server.routes["/failing.json"] = lambda _: 1 / 0
        server.handle_error = lambda *_: None
        with pytest.raises(RemoteReadError):
            open_source(f"{server.origin}/failing.json")


@pytest.mark.parametrize(
    "mask_fields",
    [
        {
            "classification:classes": [
                {"value": 4, "name": "cloud-free"},
                {"value": 9, "name": "cloud"},
            ]
        },
        {"classification:bitfields": [{"offset": 3, "length": 1, "name": "cloud", "classes": []}]},
    ],
)
def test_open_source_reads_unknown_sensor_from_asset_metadata(tmp_path, mask_fields):
    paths = write_layers(tmp_path, "{}.tif", {"image": SCENE * 2 + 100, "flags": SCL})
    item = create_item(tmp_path, "unknown", "2023-06-01", SCENE)
    item.assets, item.properties["platform"] = {}, "new-sensor"
    bands = [{"eo:common_name": name} for name in ("blue", "green", "red", "nir08")]
    fields = {"bands": bands, "raster:scale": 5e-5, "raster:offset": -0.005}
    item.add_asset("image", pystac.Asset(str(paths["image"]), extra_fields=fields))
    item.add_asset("flags", pystac.Asset(str(paths["flags"]), extra_fields=mask_fields))
    assert_scene(open_source(item))


def test_open_source_takes_offset_from_processing_baseline(tmp_path):
    item = create_item(tmp_path, "a", "2023-06-01", SCENE, SCL)
    item.properties["s2:processing_baseline"] = "05.09"
    for asset in item.assets.values():
        asset.extra_fields.pop("raster:bands", None)
    assert_scene(open_source(item))


def test_open_source_does_not_subtract_a_removed_offset(tmp_path):
    source = open_source(create_item(tmp_path, "a", "2023-06-01", SCENE - np.uint16(1000), SCL))
    assert_scene(source)
    assert "already removed" in source.metadata.warnings[0]


def test_open_source_selects_assets_by_key(tmp_path):
    item = create_item(tmp_path, "a", "2023-06-01", SCENE)
    item.assets = {}
    for key, path in write_layers(
        tmp_path, "{}.tif", {"slope": SCENE[0], "ndvi": SCENE[1]}
    ).items():
        item.add_asset(key, pystac.Asset(str(path)))
    path = save_catalogue(tmp_path, [item])
    with pytest.raises(InputError, match="slope, ndvi"):
        open_source(path)
    np.testing.assert_array_equal(open_source(f"{path}#ndvi").read().values, SCENE[1:2])


def test_open_dated_images_returns_every_selected_date(catalogue):
    images, _ = open_dated_images(catalogue, "fine", "auto", area=AREA, max_cloud=30)
    assert [str(image.date) for image in images] == ["2023-06-01", "2023-07-01"]
    assert_scene(images[0].source)


def test_detect_change_compares_first_and_last_date(catalogue):
    result = landlens.detect_change(catalogue, catalogue, area=BOUNDS, max_cloud=30, workers=1)
    assert result.changed_area_m2 == pytest.approx(12 * 10 * 100, rel=0.1)
    assert any("the last was used: 2023-07-01" in note for note in result.summary["notes"])


def test_fuse_reads_fine_series_from_catalogue(catalogue, tmp_path):
    cells = (SCENE / 1e4).reshape(4, 8, 6, 8, 6).mean(axis=(2, 4), dtype="float32")
    for date in ("2023-06-01", "2023-06-05"):
        write_raster(tmp_path / f"{date}.tif", cells, build_transform(60), names=NAMES)
    result = landlens.fuse(catalogue, tmp_path, date="2023-06-05", workers=1, **SELECTION)
    assert [key for key in result.summary["inputs"] if "fine" in key] == ["fine 2023-06-01"]
    means = result.read_dataarray().mean(("time", "y", "x"))
    np.testing.assert_allclose(means, cells.mean(axis=(1, 2)), rtol=0.1)
