"""Selection of the reader for one file, whatever product it belongs to."""

import re
from pathlib import Path

from landlens.errors import remove_credentials
from landlens.io.containers.reader import open_container
from landlens.io.formats.modis import is_hdf4, open_modis
from landlens.io.gdal.file_reader import open_raster_file
from landlens.io.source import Source

_CONTAINER_PATTERN = re.compile(r"\.(h5|hdf5|he5|nc4?)(:.+)?$", re.IGNORECASE)


def open_file(location: str, *, collar: bool) -> Source:
    """Open a path, a URL or a GDAL connection string, with no product conventions applied."""
    if _CONTAINER_PATTERN.search(remove_credentials(location)) and (
        source := open_container(location)
    ):
        return source
    path = Path(location)
    if "://" not in location and path.is_file() and is_hdf4(path):
        return open_modis(path)
    return open_raster_file(location, collar=collar)
