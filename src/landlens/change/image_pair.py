"""The images of two dates, with matched bands and a common comparison grid."""

from __future__ import annotations

from dataclasses import dataclass, replace

from landlens.errors import InputError
from landlens.geometry.crs import is_same_crs
from landlens.geometry.extent import compute_overlap_window
from landlens.geometry.geodesy import compute_mean_pixel_size_m
from landlens.geometry.grid import Grid
from landlens.io.area_of_interest import crop_to_area
from landlens.io.bands import ExpectedBand, match_bands
from landlens.io.formats.palette import expand_palette
from landlens.io.gdal.dataset_pool import is_url
from landlens.io.input_types import AreaInput
from landlens.io.nodata.empty_bands import remove_unshared_bands
from landlens.io.source import Source, align_source

# From this ratio of pixel sizes, the finer detail of `before` would be detected as change.
_MIN_DOWNSAMPLING_RATIO = 1.4
# Pixels around an area of interest that are downloaded for statistics, instead of the whole scene.
_REMOTE_CONTEXT_RADIUS = 240


@dataclass(frozen=True)
class ImagePair:
    """Two overlapping images whose bands correspond by index.

    Attributes
    ----------
    before, after : Source
    grid : Grid
        The comparison grid: that of `before`, or a coarser one if `after` has larger pixels.
    uncropped_before : Source, optional
        `before` without the area of interest, if there is one. A remote image is limited to the
        surroundings of the area.
    """

    before: Source
    after: Source
    grid: Grid
    uncropped_before: Source | None = None

    @classmethod
    def from_sources(cls, before: Source, after: Source, *, match_names: bool = True) -> ImagePair:
        """Validate two images. With `match_names`, reorder the bands of `after` by name."""
        after = align_source(after, before.grid, before.name)
        before, after = remove_unshared_bands([before, after])
        # Palette indices are not comparable: two palettes can order the same colours differently.
        if before.band_count == 3 or before.metadata.palette:
            after = expand_palette(after)
        if after.band_count == 3:
            before = expand_palette(before)
        _validate_band_counts(before, after)
        if match_names:
            expected_bands = [ExpectedBand(band.name) for band in before.bands]
            after = match_bands(
                after, expected_bands, expected_by=before.name, partial_match="reorder"
            )
        return cls(before, after, _select_comparison_grid(before.grid, after.grid))

    @property
    def overlap_grid(self) -> Grid:
        """The part of `grid` that `after` covers."""
        return self.grid.crop(compute_overlap_window(self.after.grid, self.grid))

    @property
    def uncropped(self) -> ImagePair:
        """The pair without its area of interest. Statistics are fitted to this."""
        if (before := self.uncropped_before) is None:
            return self
        return ImagePair(before, self.after, _select_comparison_grid(before.grid, self.after.grid))

    def crop_to_area(self, area: AreaInput | None) -> ImagePair:
        """Return the pair with `before`, and therefore the output, limited to `area`."""
        if area is None:
            return self
        before = crop_to_area(self.before, area)
        if not compute_overlap_window(self.after.grid, before.grid).size:
            raise InputError(
                f"`area` does not overlap {self.after.name}. Pass an area that both images cover."
            )
        grid = _select_comparison_grid(before.grid, self.after.grid)
        uncropped = self.uncropped.before
        if _is_remote(uncropped) or _is_remote(self.after):
            window = compute_overlap_window(before.grid, uncropped.grid).pad(_REMOTE_CONTEXT_RADIUS)
            context_grid = uncropped.grid.crop(window.intersect(uncropped.grid.window))
            uncropped = replace(uncropped, grid=context_grid)
        return ImagePair(before, self.after, grid, uncropped)

    def create_no_data_error(self) -> InputError:
        """Return the error for a pair in which no pixel is valid on both dates."""
        return create_no_data_error(self.before.name, self.after.name)


def create_no_data_error(before_name: str, after_name: str) -> InputError:
    """Return the error for two inputs that have no valid pixel in common."""
    return InputError(
        f"No pixel is valid in both {before_name} and {after_name}: all are nodata "
        "or masked. Check the masks, and the nodata values with `landlens info`."
    )


def _is_remote(source: Source) -> bool:
    return any(is_url(getattr(backend, "path", "")) for backend in source.backends)


def _validate_band_counts(before: Source, after: Source) -> None:
    if before.band_count == after.band_count:
        return
    common_names = [
        band.name
        for band in before.bands
        if band.name and after.find_band_index(band.name) is not None
    ]
    remedy = (
        f'Select the common bands with `bands="{",".join(common_names)}"`'
        if common_names
        else "Select corresponding bands with `before_bands` and `after_bands`"
    )
    raise InputError(
        f"{before.name} has {before.band_count} bands but {after.name} has {after.band_count}. "
        f"{remedy}."
    )


def _select_comparison_grid(before: Grid, after: Grid) -> Grid:
    has_same_crs = is_same_crs(before.crs, after.crs)
    if has_same_crs:
        ratio = abs(after.transform.determinant / before.transform.determinant) ** 0.5
    else:
        ratio = (compute_mean_pixel_size_m(after) or 1) / (compute_mean_pixel_size_m(before) or 1)
    if ratio < _MIN_DOWNSAMPLING_RATIO:
        return before
    if not has_same_crs:
        return before.downsample(ratio)
    # On the grid of `after`, `before` is averaged over exactly the same pixel footprints.
    overlap_grid = after.crop(compute_overlap_window(before, after))
    return replace(overlap_grid, crs=before.crs, metres_per_unit=before.metres_per_unit)
