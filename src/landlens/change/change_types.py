"""The values of `change_type`, with their raster codes and colours."""

from __future__ import annotations

from enum import IntEnum


class ChangeType(IntEnum):
    """What changed. The value is the code in a raster, where 0 is unchanged and 255 is nodata."""

    OTHER = 1
    BUILDING_NEW = 2
    BUILDING_DEMOLISHED = 3
    BUILDING_ALTERED = 4
    VEGETATION_LOSS = 5
    VEGETATION_GAIN = 6
    WATER_GAIN = 7
    WATER_LOSS = 8

    @property
    def label(self) -> str:
        """The text of the `change_type` field, such as "building_new"."""
        return self.name.lower()

    @property
    def colour(self) -> tuple[int, int, int]:
        """The RGB colour in maps."""
        return _COLOURS[self]


BUILDING_TYPES = (
    ChangeType.BUILDING_NEW,
    ChangeType.BUILDING_DEMOLISHED,
    ChangeType.BUILDING_ALTERED,
)
_COLOURS = {
    ChangeType.OTHER: (255, 235, 60),
    ChangeType.BUILDING_NEW: (255, 32, 140),
    ChangeType.BUILDING_DEMOLISHED: (150, 80, 255),
    ChangeType.BUILDING_ALTERED: (255, 170, 210),
    ChangeType.VEGETATION_LOSS: (255, 120, 0),
    ChangeType.VEGETATION_GAIN: (60, 220, 90),
    ChangeType.WATER_GAIN: (0, 130, 255),
    ChangeType.WATER_LOSS: (0, 225, 225),
}
