"""Class names stored in raster files, and comparison of class names."""

import json
import re
import unicodedata
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from landlens.io.formats.envi import read_header_list

CLASS_NAMES_TAG = "CLASS_NAMES"


def normalise_class_name(name: str) -> str:
    """Return a comparison key that ignores case, whitespace, underscores and character width."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold())


def read_dataset_class_names(dataset: Any) -> dict[int, str]:
    """Read a rasterio dataset's class names by code.

    They come from the landlens tag, an ENVI header or GDAL's `.aux.xml` file, in that order.
    """
    if tag := dataset.tags().get(CLASS_NAMES_TAG):
        return {int(code): name for code, name in json.loads(tag).items()}
    names = read_header_list(dataset, "class_names")
    sidecar_path = Path(f"{dataset.name}.aux.xml")
    if not names and dataset.count == 1 and sidecar_path.is_file():
        try:
            categories = ElementTree.parse(sidecar_path).findall(".//CategoryNames/Category")
        except ElementTree.ParseError:  # GDAL also ignores a corrupt sidecar file.
            categories = []
        names = [category.text or "" for category in categories]
    return {code: name for code, name in enumerate(names) if name}
