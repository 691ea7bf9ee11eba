"""Opening the inputs of `detect_change`, and selecting the comparison by their kind."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypeGuard, cast

from landlens import limits
from landlens.change.comparisons.base import Comparison
from landlens.change.comparisons.class_matching import is_class_map
from landlens.change.comparisons.image_dates import label_images
from landlens.change.comparisons.two_dates import PairComparison
from landlens.change.parameters import ChangeParameters, parse_threshold
from landlens.errors import InputError
from landlens.io.discovery.scene_pairs import list_scenes
from landlens.io.formats.palette import select_rgb_bands
from landlens.io.input_types import RasterInput, VectorInput, is_path, is_xarray_object
from landlens.io.inspection import get_input_name
from landlens.io.reader import open_source
from landlens.io.source import BandSelection, Source
from landlens.io.stac.detection import is_stac_input
from landlens.io.vector.reader import is_vector_input
from landlens.parameters import READ_OPTION_NAMES

_AMBIGUOUS_SUFFIXES = (".gpkg", ".json", ".geojson", ".zip")


def open_comparison(parameters: ChangeParameters, is_batch_scene: bool) -> Comparison:
    """Open the inputs as a register and an image, two class maps, two images or a series."""
    later_images = _list_later_inputs(parameters.later, parameters, is_batch_scene)
    later_masks = _list_later_inputs(parameters.later_mask, parameters, is_batch_scene)
    if later_masks and len(later_masks) != len(later_images):
        raise InputError(
            f"`later_mask` must have one mask per image of `later`; got {len(later_masks)} for "
            f"{len(later_images)}."
        )
    limits.SERIES_IMAGES.validate_count(len(later_images) + 2, "The series")
    for image in (parameters.after, *later_images):
        if _is_register(image):
            raise InputError(
                f"{get_input_name(image)} is vector data, which only `before` may be. Pass the "
                "register first, then the image."
            )
    if _is_register(parameters.before):
        return _open_register_comparison(parameters, parameters.before)
    before, after = _open_pair(parameters)
    if _are_class_maps(parameters, before, after):
        from landlens.change.comparisons.class_maps import ClassMapComparison

        _reject_parameters(parameters, ("later", "threshold"), "class maps")
        # 0 is a class like any other, even along the edge.
        return ClassMapComparison(parameters, *_open_pair(parameters, collar=False))
    sources = [before, after]
    for index, image in enumerate(later_images):
        mask = later_masks[index] if later_masks else None
        sources.append(_open_image(parameters, image, parameters.after_bands, mask))
    if parameters.method == "post-classification":
        sources = list(map(select_rgb_bands, sources))
    if not later_images:
        return PairComparison(parameters, *sources)
    from landlens.change.comparisons.time_series import SeriesComparison

    images = [parameters.before, parameters.after, *later_images]
    return SeriesComparison(parameters, label_images(images, sources))


def _open_register_comparison(parameters: ChangeParameters, register: VectorInput) -> Comparison:
    from landlens.change.comparisons.register import RegisterComparison

    _reject_parameters(parameters, ("later", "before_bands", "before_mask"), "a register")
    if parameters.method not in ("auto", "post-classification"):
        raise InputError(f'`method="{parameters.method}"` needs two images, not a register.')
    threshold = parse_threshold(parameters.threshold)
    if isinstance(threshold, str) or (threshold or 0) > 1:
        raise InputError(f"`threshold` must be in [0, 1] with a register; got {threshold}.")
    image = _open_image(parameters, parameters.after, parameters.after_bands, parameters.after_mask)
    return RegisterComparison(parameters, register, select_rgb_bands(image))


def _open_pair(parameters: ChangeParameters, *, collar: bool = True) -> tuple[Source, Source]:
    before = cast("RasterInput", parameters.before), parameters.before_bands, parameters.before_mask
    after = parameters.after, parameters.after_bands, parameters.after_mask
    return (
        _open_image(parameters, *before, catalogue_date="first", collar=collar),
        _open_image(parameters, *after, collar=collar),
    )


def _open_image(
    parameters: ChangeParameters,
    image: RasterInput,
    bands: BandSelection | None,
    mask: RasterInput | None,
    *,
    catalogue_date: Literal["first", "last"] = "last",
    collar: bool = True,
) -> Source:
    return open_source(
        image,
        bands=parameters.bands if bands is None else bands,
        mask=mask,
        collar=collar,
        catalogue_date=catalogue_date,
        **parameters.to_dict("mask_kind", "crs", "transform", "pixel_size", *READ_OPTION_NAMES),
    )


def _is_register(value: Any) -> TypeGuard[VectorInput]:
    """Return whether `value` is vector data, as opposed to a raster GeoPackage or a catalogue."""
    if not is_vector_input(value) or is_stac_input(value):
        return False
    if not is_path(value) or Path(value).suffix.lower() not in _AMBIGUOUS_SUFFIXES:
        return True
    import pyogrio

    with suppress(pyogrio.errors.DataSourceError):
        return any(geometry_type for _, geometry_type in pyogrio.list_layers(value))
    return False


def _are_class_maps(parameters: ChangeParameters, before: Source, after: Source) -> bool:
    if parameters.model is not None:
        return False
    if parameters.method == "auto":
        return all(source.band_count == 1 and source.class_names for source in (before, after))
    if parameters.method != "post-classification":
        return False
    is_before_classified, is_after_classified = is_class_map(before), is_class_map(after)
    if is_before_classified != is_after_classified:
        class_map, image = (before, after) if is_before_classified else (after, before)
        raise InputError(
            f"{class_map.name} is a class map, but {image.name} is an image. Pass two class maps, "
            "two images, or building polygons and an image."
        )
    return is_before_classified


def _reject_parameters(parameters: ChangeParameters, names: Sequence[str], subject: str) -> None:
    for name, value in parameters.to_dict(*names).items():
        if value is not None and not (isinstance(value, list | tuple) and not value):
            raise InputError(f"`{name}` does not apply to {subject}. Omit it.")


def _list_later_inputs(value: Any, parameters: ChangeParameters, is_batch_scene: bool) -> list[Any]:
    """Return one input per date. In a batch, a directory of scenes gives its file of this scene."""
    if is_xarray_object(value):
        from landlens.io.formats.xarray_objects import split_time_dimension

        return [image for _, image in split_time_dimension(value)] or [value]
    items = list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
    if not is_batch_scene:
        return items
    return [_select_scene_file(item, Path(str(parameters.before))) for item in items]


def _select_scene_file(directory: Any, before: Path) -> Any:
    if not (scenes := list_scenes(directory)):
        return directory
    files = {name.casefold(): path for name, path in scenes.items()} | scenes
    for name in (before.name, before.stem, before.name.casefold(), before.stem.casefold()):
        if name in files:
            return files[name]
    raise InputError(
        f"{directory} has no scene named {before.stem}. The files of a scene must have matching "
        "names."
    )
