"""One scene in the layouts of several products, and a loopback server for files and STAC."""

import datetime
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
import pystac
import shapely
from rasterio.warp import transform_bounds

from tests.helpers import UTM, build_transform, generate_texture, write_raster

SIZE = 48
NAMES = ("blue", "green", "red", "nir")
MSI_CODES = ("B02", "B03", "B04", "B08")
SAFE_NAME = "S2A_MSIL2A_20230601T023551_N0509_R089_T51SXA_20230601T080000.SAFE"
FILE_PREFIX = "T51SXA_20230601T023551"
# Reflectance x 10000 of a vegetated scene.
SCENE = np.rint(
    generate_texture((4, SIZE, SIZE), low=0.7, high=1.3)
    * np.reshape([400, 700, 600, 3500], (4, 1, 1))
).astype("uint16")
IS_CLOUD = np.zeros((SIZE, SIZE), bool)
IS_CLOUD[8:24, 12:30] = True
SCL = np.where(IS_CLOUD, 9, 4).astype("uint8")
SENTINEL2_METADATA = """<n1:Level-2A_User_Product>
<PRODUCT_START_TIME>2023-06-01T02:35:51.024Z</PRODUCT_START_TIME>{}
<BOA_ADD_OFFSET band_id="0">-1000</BOA_ADD_OFFSET></n1:Level-2A_User_Product>"""


def write_layers(directory, name_format, layers, pixel_size=10, west=500_000, **profile):
    """Write each of `layers` as one file. `name_format` has a field for the layer's name."""
    paths = {}
    for name, values in layers.items():
        path = directory / name_format.format(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        paths[name] = write_raster(path, values, build_transform(pixel_size, west), **profile)
    return paths


def write_safe(directory):
    root, profile = (
        directory / SAFE_NAME,
        {"driver": "JP2OpenJPEG", "reversible": "YES", "quality": 100},
    )
    name = f"GRANULE/L2A_T51SXA/IMG_DATA/R{{0}}m/{FILE_PREFIX}_{{{{}}}}_{{0}}m.jp2"
    layers = {
        **dict(zip(MSI_CODES, SCENE + 1000, strict=True)),
        "TCI": np.ones((3, SIZE, SIZE), "u1"),
    }
    write_layers(root, name.format(10), layers, **profile)
    write_layers(
        root, name.format(20), {"SCL": SCL[::2, ::2], "B02": SCENE[0, ::2, ::2]}, 20, **profile
    )
    stems = (path.relative_to(root).with_suffix("").as_posix() for path in root.rglob("*.jp2"))
    listing = "".join(f"<IMAGE_FILE>{stem}</IMAGE_FILE>" for stem in stems)
    (root / "MTD_MSIL2A.xml").write_text(SENTINEL2_METADATA.format(listing))
    return root


def create_item(directory, item_id, date, values, scl=None, west=500_000, cloud_cover=0, **profile):
    """Write reflectance x 10000 with the offset, and return an item in Earth Search's layout."""
    layers = dict(zip(MSI_CODES, values + 1000, strict=True))
    layers["SCL"] = np.full(values.shape[1:], 4, "uint8") if scl is None else scl
    paths = write_layers(directory / item_id, "{}.tif", layers, west=west, **profile)
    height, width = values.shape[1:]
    bounds = west, 3_600_000 - 10 * height, west + 10 * width, 3_600_000
    bbox = transform_bounds(UTM, "EPSG:4326", *bounds)
    item = pystac.Item(
        item_id,
        shapely.geometry.mapping(shapely.box(*bbox)),
        list(bbox),
        datetime.datetime.fromisoformat(f"{date}T02:35:00Z"),
        {"eo:cloud_cover": cloud_cover, "proj:code": UTM, "platform": "sentinel-2a"},
    )
    item.add_asset("scl", pystac.Asset(str(paths["SCL"]), media_type="image/tiff", roles=["data"]))
    item.add_asset("thumbnail", pystac.Asset("missing.jpg", roles=["thumbnail"]))
    for name, code in reversed(list(zip(NAMES, MSI_CODES, strict=True))):
        fields = {
            "eo:bands": [{"name": name, "common_name": name}],
            "raster:bands": [{"nodata": 0, "scale": 1e-4, "offset": -0.1}],
        }
        item.add_asset(name, pystac.Asset(str(paths[code]), roles=["data"], extra_fields=fields))
    return item


def save_catalogue(directory, items):
    catalogue = pystac.Catalog("scenes", "Test scenes")
    catalogue.add_items(items)
    catalogue.normalize_hrefs(str(directory))
    catalogue.make_all_asset_hrefs_relative()
    catalogue.save(pystac.CatalogType.SELF_CONTAINED)
    return directory / "catalog.json"


def assert_scene(source, is_cloud=IS_CLOUD, tolerance=1e-6):
    """Assert that `source` has the reflectance of SCENE, masked by `is_cloud`."""
    assert [band.name for band in source.bands] == list(NAMES)
    values, valid = source.read()
    np.testing.assert_array_equal(valid, ~is_cloud)
    np.testing.assert_allclose(values[:, valid], SCENE[:, valid] / 1e4, atol=tolerance)


class DirectoryHandler(BaseHTTPRequestHandler):
    """Serves byte ranges of the server's `root`, and the JSON of its `routes` functions."""

    def do_GET(self):
        url = urlsplit(self.path)
        path = self.server.root / unquote(url.path).lstrip("/")
        if url.path in self.server.routes:
            query = {key: values[0] for key, values in parse_qs(url.query).items()}
            content = json.dumps(self.server.routes[url.path](query)).encode()
        elif path.is_file():
            content = path.read_bytes()
        else:
            return self.send_error(404)
        span = re.match(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        body = content[int(span[1]) : int(span[2]) + 1] if span else content
        self.send_response(206 if span else 200)
        if span:
            last_byte = int(span[1]) + len(body) - 1
            self.send_header("Content-Range", f"bytes {span[1]}-{last_byte}/{len(content)}")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.server.requests.append((url.path, len(body)))
            self.wfile.write(body)
        return None

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@contextmanager
def serve_directory(directory):
    """Yield a server whose `url` maps to `directory`. It is unique, because GDAL caches by URL."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), DirectoryHandler)
    server.root, server.routes, server.requests = directory.parent, {}, []
    server.origin = f"http://127.0.0.1:{server.server_port}"
    server.url = f"{server.origin}/{directory.name}"
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()
