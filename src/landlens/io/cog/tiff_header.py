"""Parsing and building of little-endian TIFF image file directories (IFDs)."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from landlens.array_types import Array

TILE_OFFSETS, TILE_BYTE_COUNTS = 324, 325
_NEW_SUBFILE_TYPE, _IMAGE_WIDTH, _IMAGE_LENGTH = 254, 256, 257
# Software, the GeoTIFF tags and GDAL's metadata describe the dataset, and so only the first IFD.
_DATASET_TAGS = {305, 33550, 33922, 34264, 34735, 34736, 34737, 42112}
_LONG, _LONG8 = 4, 16
_TYPE_SIZES = {1: 1, 2: 1, 3: 2, _LONG: 4, 5: 8, 11: 4, 12: 8, _LONG8: 8}
_MAX_CLASSIC_FILE_SIZE = 2**32 - 1
# GDAL reports LAYOUT=COG for a file that declares this layout after its header.
_LAYOUT = (
    b"LAYOUT=IFDS_BEFORE_DATA\nBLOCK_ORDER=ROW_MAJOR\nBLOCK_LEADER=SIZE_AS_UINT4\n"
    b"BLOCK_TRAILER=LAST_4_BYTES_REPEATED\nKNOWN_INCOMPATIBLE_EDITION=NO\n "
)
_STRUCTURAL_METADATA = b"GDAL_STRUCTURAL_METADATA_SIZE=%06d bytes\n%s" % (len(_LAYOUT), _LAYOUT)
_FRAME_SIZE = 4


class TiffField(NamedTuple):
    """The TIFF type code and the packed values of a tag."""

    field_type: int
    data: bytes


class LevelLayout(NamedTuple):
    """The shape of one resolution level, and the framed size of each tile in row-major order."""

    shape: tuple[int, int]
    tile_sizes: Array


def frame_tile(data: bytes) -> bytes:
    """Add the leader and trailer that the declared layout requires."""
    return struct.pack("<I", len(data)) + data + data[-_FRAME_SIZE:]


def parse_first_directory(content: bytes) -> dict[int, TiffField]:
    """Return the fields of the first IFD of a classic TIFF file, by tag."""
    (start,) = struct.unpack_from("<I", content, 4)
    (field_count,) = struct.unpack_from("<H", content, start)
    fields = {}
    for position in range(start + 2, start + 2 + 12 * field_count, 12):
        tag, field_type, count, offset = struct.unpack_from("<HHII", content, position)
        size = count * _TYPE_SIZES[field_type]
        offset = position + 8 if size <= 4 else offset
        fields[tag] = TiffField(field_type, content[offset : offset + size])
    return fields


def build_header(fields: dict[int, TiffField], levels: Sequence[LevelLayout]) -> bytes:
    """Return everything that precedes the tiles, which follow from the last level to the first."""
    header_size = len(_pack_header(fields, levels, 0, is_big=True))
    is_big = (
        header_size + sum(int(level.tile_sizes.sum()) for level in levels) > _MAX_CLASSIC_FILE_SIZE
    )
    return _pack_header(fields, levels, len(_pack_header(fields, levels, 0, is_big)), is_big)


def _pack_header(
    fields: dict[int, TiffField], levels: Sequence[LevelLayout], data_offset: int, is_big: bool
) -> bytes:
    offset_format, count_format = ("<Q", "<Q") if is_big else ("<I", "<H")
    offset_size = struct.calcsize(offset_format)
    header = bytearray(b"II+\0\x08\0\0\0" if is_big else b"II*\0")
    link_position = len(header)
    header += bytes(offset_size) + _STRUCTURAL_METADATA
    level_offset = data_offset + sum(int(level.tile_sizes.sum()) for level in levels)
    # Long values follow all the directories, so that one short request reads the structure.
    long_values = []
    for index, level in enumerate(levels):
        level_offset -= int(level.tile_sizes.sum())
        directory = _build_directory(fields, level, level_offset, index > 0, is_big)
        header += bytes(len(header) % 2)
        struct.pack_into(offset_format, header, link_position, len(header))
        header += struct.pack(count_format, len(directory))
        for tag, (field_type, data) in sorted(directory.items()):
            header += struct.pack("<HH", tag, field_type)
            header += struct.pack(offset_format, len(data) // _TYPE_SIZES[field_type])
            if len(data) > offset_size:
                long_values.append((tag in (TILE_OFFSETS, TILE_BYTE_COUNTS), len(header), data))
            header += data[:offset_size].ljust(offset_size, b"\0")
        link_position = len(header)
        header += bytes(offset_size)
    for _, position, data in sorted(long_values):
        header += bytes(len(header) % 2)
        struct.pack_into(offset_format, header, position, len(header))
        header += data
    return bytes(header)


def _build_directory(
    fields: dict[int, TiffField], level: LevelLayout, offset: int, is_overview: bool, is_big: bool
) -> dict[int, TiffField]:
    if is_overview:
        fields = {tag: field for tag, field in fields.items() if tag not in _DATASET_TAGS}
        fields[_NEW_SUBFILE_TYPE] = _pack_integers(1)
    tile_offsets = offset + np.cumsum(level.tile_sizes) - level.tile_sizes + _FRAME_SIZE
    return fields | {
        _IMAGE_LENGTH: _pack_integers(level.shape[0]),
        _IMAGE_WIDTH: _pack_integers(level.shape[1]),
        TILE_OFFSETS: _pack_integers(tile_offsets, _LONG8 if is_big else _LONG),
        TILE_BYTE_COUNTS: _pack_integers(level.tile_sizes - 2 * _FRAME_SIZE),
    }


def _pack_integers(values: int | Array, field_type: int = _LONG) -> TiffField:
    return TiffField(
        field_type, np.asarray(values).astype(f"<u{_TYPE_SIZES[field_type]}").tobytes()
    )
