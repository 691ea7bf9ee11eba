"""Default layer styles, which QGIS reads from the table `layer_styles` of a GeoPackage."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, tostring

import numpy as np

Colour = tuple[int, int, int]
_STYLE_TABLE = "layer_styles"


class LayerStyle(NamedTuple):
    """The symbol of a polygon layer: a coloured boundary that leaves the imagery visible.

    Attributes
    ----------
    colour : tuple of int
        RGB colour of the features that have no entry in `colours`.
    field : str
        The attribute whose values are the keys of `colours`.
    colours : mapping
        RGB colour by attribute value.
    fill_opacity : float
    is_dashed : bool
    """

    colour: Colour
    field: str = ""
    colours: Mapping[str, Colour] = {}
    fill_opacity: float = 0.2
    is_dashed: bool = False


def write_layer_style(path: Path, layer: str, geometry_column: str, style: LayerStyle) -> None:
    """Store `style` as the default style of `layer` in the GeoPackage `path`."""
    import pyogrio

    texts = {
        "f_table_catalog": "",
        "f_table_schema": "",
        "f_table_name": layer,
        "f_geometry_column": geometry_column,
        "styleName": layer,
        "styleQML": _build_qml(style),
        **dict.fromkeys(("styleSLD", "description", "owner", "ui"), ""),
    }
    columns = {name: np.array([text], object) for name, text in texts.items()}
    columns["useAsDefault"] = np.array([True])
    columns["update_time"] = np.array(["NaT"], "datetime64[ms]")
    pyogrio.raw.write(
        str(path),
        None,
        list(columns.values()),
        list(columns),
        layer=_STYLE_TABLE,
        driver="GPKG",
        append=_STYLE_TABLE in pyogrio.list_layers(path)[:, 0],
        layer_options={"FID": "id"},
    )


def _build_qml(style: LayerStyle) -> str:
    root = Element("qgis", version="3.22.0", styleCategories="Symbology")
    renderer_type = "categorizedSymbol" if style.colours else "singleSymbol"
    renderer = SubElement(root, "renderer-v2", type=renderer_type, attr=style.field)
    categories, symbols = SubElement(renderer, "categories"), SubElement(renderer, "symbols")
    # The empty category matches every other value, including the null of a newly drawn polygon.
    for index, (value, colour) in enumerate({**style.colours, "": style.colour}.items()):
        label = value or "other"
        SubElement(categories, "category", value=value, symbol=str(index), label=label)
        symbol = SubElement(symbols, "symbol", type="fill", name=str(index), alpha="1")
        layer = SubElement(symbol, "layer", {"class": "SimpleFill", "enabled": "1"})
        options, rgb = SubElement(layer, "Option", type="Map"), ",".join(map(str, colour))
        for name, text in {
            "color": f"{rgb},{round(255 * style.fill_opacity)}",
            "outline_color": f"{rgb},255",
            "outline_style": "dash" if style.is_dashed else "solid",
            "outline_width": "0.46",
            "outline_width_unit": "MM",
        }.items():
            SubElement(options, "Option", name=name, type="QString", value=text)
    return tostring(root, encoding="unicode")
