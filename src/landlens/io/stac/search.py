"""Loading the items of a STAC input, and selecting them by area, date and cloud cover."""

from __future__ import annotations

import datetime
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pystac
import shapely
from pystac_client import ItemSearch
from pystac_client.exceptions import APIError
from pystac_client.stac_api_io import StacApiIO

from landlens import limits
from landlens.errors import InputError, format_list
from landlens.geometry.crs import LONLAT, parse_crs
from landlens.geometry.features import Features
from landlens.io.area_of_interest import read_area
from landlens.io.discovery.dates import parse_date_range
from landlens.io.formats.streams import TIMEOUT_S, create_request_error, is_http_url, read_location
from landlens.io.gdal.remote import retry_remote_read
from landlens.io.input_types import AreaInput, DateRange
from landlens.io.stac.detection import find_local_document

_PAGE_SIZE = 100


class _DocumentReader(pystac.StacIO):
    """Reads documents with the timeout, the retries and the errors of other remote inputs."""

    def __init__(self, *, is_remote: bool) -> None:
        super().__init__()
        self._is_remote = is_remote

    def read_text(self, source: Any, *args: Any, **kwargs: Any) -> str:
        location = source.absolute_href if isinstance(source, pystac.Link) else str(source)
        if self._is_remote and not is_http_url(location):
            raise InputError(f"A remote STAC document links to the local file {location}.")
        return read_location(location).decode("utf-8-sig", errors="replace")

    def write_text(self, dest: Any, txt: str, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError("Inputs are never modified.")


@dataclass(frozen=True, eq=False)
class ItemFilter:
    """The conditions that an item must meet. None means no condition.

    Attributes
    ----------
    area : Features or None
        If its CRS is None, the coordinates are in the CRS of each item.
    period : tuple of date or None
        First and last date, both inclusive, in UTC.
    max_cloud : float or None
        Maximum `eo:cloud_cover`. An item without that property passes.
    """

    area: Features | None
    period: tuple[datetime.date, datetime.date] | None
    max_cloud: float | None

    @classmethod
    def from_parameters(
        cls, area: AreaInput | None, dates: DateRange | None, max_cloud: float | None
    ) -> ItemFilter:
        features = None if area is None else read_area(area)
        if isinstance(features, list):
            features = Features(np.array([shapely.box(*features)]), {}, None, "the area")
        if features is not None and features.crs is None:
            is_in_degrees = np.abs(shapely.total_bounds(features.geometries)).max() <= 180
            features = replace(features, crs=LONLAT if is_in_degrees else None)
        return cls(features, None if dates is None else parse_date_range(dates), max_cloud)

    def find_failed_parameter(self, item: pystac.Item) -> str | None:
        """Return the name of the first parameter that excludes `item`, or None."""
        if self.period and not self.period[0] <= get_item_date(item) <= self.period[1]:
            return "dates"
        if not self.compute_coverage([item]):
            return "area"
        is_cloudy = self.max_cloud is not None and get_cloud_cover(item) > self.max_cloud
        return "max_cloud" if is_cloudy else None

    def compute_coverage(self, items: list[pystac.Item]) -> float:
        """Return the fraction of `area` that `items` cover, or 1 if that is unknown."""
        if self.area is None or not all(item.geometry for item in items):
            return 1.0
        area = self.area if self.area.crs else replace(self.area, crs=_get_item_crs(items[0]))
        if area.crs is None:
            return 1.0
        polygon = shapely.union_all(area.to_crs(LONLAT).geometries)
        footprints = [shapely.make_valid(shapely.geometry.shape(item.geometry)) for item in items]
        covered_area = polygon.intersection(shapely.union_all(footprints)).area
        return covered_area / polygon.area if polygon.area else 0.0

    def build_query(self) -> dict[str, Any]:
        """Return the `ItemSearch` arguments, which may select more items than this filter."""
        query: dict[str, Any] = {}
        if self.area is not None and self.area.crs is not None:
            query["bbox"] = shapely.total_bounds(self.area.to_crs(LONLAT).geometries).tolist()
        if self.period:
            query["datetime"] = f"{self.period[0]}T00:00:00Z/{self.period[1]}T23:59:59Z"
        return query


def select_items(value: Any, name: str, item_filter: ItemFilter) -> list[pystac.Item]:
    """Return the items of a location or pystac object that pass `item_filter`; at least one."""
    try:
        items, is_catalogue = retry_remote_read(partial(_load_items, value, name, item_filter))
    except (pystac.STACError, pystac.STACTypeError, LookupError, ValueError, TypeError) as error:
        if isinstance(error.__cause__, InputError):
            raise error.__cause__ from None
        raise InputError(f"{name} is not a valid STAC document: {error}") from error
    failed_parameters = [item_filter.find_failed_parameter(item) for item in items]
    selected = [item for item, failed in zip(items, failed_parameters, strict=True) if not failed]
    if not selected:
        counts = [f"`{key}` excludes {count}" for key, count in Counter(failed_parameters).items()]
        cause = ", ".join(counts) or "none was found for `area` and `dates`"
        raise InputError(f"{name} has no matching STAC item: {cause}. Widen the selection.")
    collections = sorted({item.collection_id for item in selected if item.collection_id})
    if is_catalogue and len(collections) > 1:
        raise InputError(
            f"{name} has items of several collections ({format_list(collections)}). "
            "Pass the path or URL of one collection."
        )
    return selected


def get_item_date(item: pystac.Item) -> datetime.date:
    """Return the UTC date of the acquisition, or of the start of its period."""
    timestamp = item.datetime or item.common_metadata.start_datetime
    assert timestamp is not None  # pystac requires one of them
    return (timestamp.astimezone(datetime.UTC) if timestamp.tzinfo else timestamp).date()


def get_cloud_cover(item: pystac.Item) -> float:
    """Return the cloud cover in percent, or 0 if it is not stated."""
    return float(item.properties.get("eo:cloud_cover") or 0)


def _get_item_crs(item: pystac.Item) -> Any:
    for fields in (item.properties, *(asset.extra_fields for asset in item.assets.values())):
        if code := fields.get("proj:code") or fields.get("proj:epsg") or fields.get("proj:wkt2"):
            return parse_crs(code)
    return None


def _load_items(value: Any, name: str, item_filter: ItemFilter) -> tuple[list[pystac.Item], bool]:
    """Return the items, and whether they come from a catalogue instead of an explicit list."""
    try:
        document = _read_document(value) if isinstance(value, str) else value
        is_catalogue = isinstance(document, pystac.Catalog)
        if is_catalogue:
            items = _iterate_catalogue(document, item_filter)
        elif isinstance(document, ItemSearch):
            items = document.items()
        else:
            items = iter([document] if isinstance(document, pystac.Item) else document)
        loaded = list(islice(items, limits.STAC_ITEMS.maximum + 1))
    except APIError as error:
        raise create_request_error(name, getattr(error, "status_code", None)) from None
    limits.STAC_ITEMS.validate_count(len(loaded), name, is_partial_count=True)
    return loaded, is_catalogue


def _read_document(location: str) -> Any:
    if not is_http_url(location):
        location = str((find_local_document(location) or Path(location)).absolute())
    reader = _DocumentReader(is_remote=is_http_url(location))
    document = json.loads(reader.read_text(location))
    if document.get("type") == "FeatureCollection":
        return _iterate_pages(document, location)
    result = reader.stac_object_from_dict(document, href=location, preserve_dict=False)
    # The self link of a copied document points to the original, not to the assets beside it.
    result.set_self_href(location)
    return result


def _iterate_pages(page: dict[str, Any], location: str) -> Iterator[pystac.Item]:
    """Yield the items of an item collection and of the pages that follow it."""
    while page["features"]:
        for feature in page["features"]:
            item = pystac.Item.from_dict(feature, preserve_dict=False)
            if not is_http_url(location) or not item.get_self_href():
                item.remove_links("self")
                item.set_self_href(location)
            yield item
        link = next((link for link in page.get("links", ()) if link["rel"] == "next"), None)
        if link is None or not is_http_url(location):
            return
        page = _create_api_reader().read_json(pystac.Link.from_dict(link))


def _iterate_catalogue(catalogue: pystac.Catalog, item_filter: ItemFilter) -> Iterator[pystac.Item]:
    """Search an API, or traverse a static catalogue."""
    is_collection = isinstance(catalogue, pystac.Collection)
    items_link = catalogue.get_single_link("items")
    root = catalogue.get_root() if is_collection and items_link else catalogue
    search_link = next(iter(root.get_links("search")), None) if root else None
    link = search_link or items_link
    if link is None or not is_http_url(link.absolute_href):
        return pystac.Catalog.get_items(catalogue, recursive=True)
    return ItemSearch(
        link.absolute_href,
        method=link.extra_fields.get("method", "GET"),
        # A client of the user's carries its headers and its function for signing URLs.
        stac_io=root._stac_io
        if root and isinstance(root._stac_io, StacApiIO)
        else _create_api_reader(),
        modifier=getattr(catalogue, "modifier", None),
        collections=[catalogue.id] if is_collection and search_link else None,
        limit=_PAGE_SIZE,
        **item_filter.build_query(),
    ).items()


def _create_api_reader() -> StacApiIO:
    return StacApiIO(timeout=TIMEOUT_S, max_retries=0)
