"""Maximum input sizes. Larger inputs raise `InputError`."""

from typing import NamedTuple

from landlens.errors import InputError


class Limit(NamedTuple):
    """The maximum of a count, with the unit and the remedy for the error message."""

    maximum: int
    unit: str
    remedy: str

    def validate_count(self, count: int, subject: str, *, is_partial_count: bool = False) -> None:
        """Raise `InputError` if `count` exceeds the maximum. A partial count is a lower bound."""
        if count > self.maximum:
            qualifier = "at least " if is_partial_count else ""
            raise InputError(
                f"{subject} has {qualifier}{count:,} {self.unit}; "
                f"the limit is {self.maximum:,}. {self.remedy}"
            )


PIXELS = Limit(10**12, "pixels", "Split the scene, or select a subset with `area`.")
BANDS = Limit(2048, "bands", "Select fewer with `bands`.")
CLASSES = Limit(1000, "distinct values", "Pass a map of class codes, not an image.")
# The ensemble fits one discriminant per pair of classes.
TRAINED_CLASSES = Limit(150, "classes", "Merge the rarest classes, or check `class_field`.")
FEATURES = Limit(5_000_000, "features", "Clip the file to the extent of the imagery.")
POLYGONS = Limit(100_000_000, "polygons", "Increase `min_area`, or select a subset with `area`.")
SHAPEFILE_BYTES = Limit(2**31 - 1, "bytes", 'Set `vector_format="gpkg"`, which has no such limit.')
DATES = Limit(10_000, "dates", "Fuse one season or year at a time.")
SERIES_IMAGES = Limit(200, "images", "Compare fewer dates, such as one per month.")
TRANSITIONS = Limit(1000, "transitions between classes", "Merge similar classes in both maps.")
STAC_ITEMS = Limit(5_000, "STAC items", "Select fewer with `area` and `dates`.")
PHOTOS = Limit(10_000, "photos", "Split the flight into directories and mosaic each separately.")
EXPOSURES = Limit(100_000, "exposures", "Plan a smaller area, or increase `gsd`.")
