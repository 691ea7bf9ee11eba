"""Numbers and paths as text for reports."""

from landlens.geometry.grid import Grid


def build_scale_warnings(grid: Grid) -> list[str]:
    """Return a warning if areas on `grid` are in pixels, otherwise an empty list."""
    if grid.has_scale:
        return []
    if grid.is_georeferenced:
        cause, remedy = "has no CRS", "`crs` or `pixel_size`"
    else:
        cause, remedy = "has no georeferencing", "`pixel_size` (metres)"
    return [f"The image {cause}, so areas are in pixels. Set {remedy} for square metres."]


def format_area(area: float, in_metres: bool = True) -> str:
    """Format square metres as m², ha or km² by magnitude, or format a number of pixels."""
    if not in_metres:
        return f"{area:,.0f} pixels"
    if area >= 1e7:
        return f"{area / 1e6:,.2f} km\u00b2"
    if area >= 1e5:
        return f"{area / 1e4:,.1f} ha"
    return f"{area:,.{0 if area >= 100 or area == 0 else 1}f} m\u00b2"


def format_percent(fraction: float) -> str:
    """Format a fraction as a percentage, with two decimals below 1 %."""
    return f"{100 * fraction:.{2 if 0 < fraction < 0.01 else 1}f} %"


def format_count(count: int, singular: str, plural: str | None = None) -> str:
    """Format a count with its noun. `plural` defaults to `singular` followed by "s"."""
    return f"{count:,} {singular if count == 1 else plural or singular + 's'}"


def shorten_path(path: str) -> str:
    """Return the last two components of `path`, so that a report discloses no directory tree."""
    return "/".join(path.replace("\\", "/").rstrip("/").split("/")[-2:])
