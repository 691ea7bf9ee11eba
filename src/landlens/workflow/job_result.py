"""The summary file of a completed run, and the object that gives access to its outputs."""

from __future__ import annotations

import html
import json
import re
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar, cast, get_args

from landlens._version import __version__
from landlens.array_types import Array
from landlens.errors import InputError, format_list, format_message, require_extra
from landlens.io.gdal.dataset_pool import open_dataset
from landlens.io.json_encoder import convert_to_json_types
from landlens.parameters import VectorFormat
from landlens.report.page import KeyMetric, ReportPage
from landlens.report.sections import build_inputs_section
from landlens.workflow.job_context import JobContext
from landlens.workflow.output_directory import REPORT_FILE, SUMMARY_FILE

if TYPE_CHECKING:
    import geopandas
    import pandas
    import xarray

SUMMARY_FORMAT_VERSION = 1
_VECTOR_SUFFIXES = tuple(f".{name}" for name in get_args(VectorFormat))
_CSV_CELL = re.compile(r'((?:"[^"]*")+|[^,\r\n]*)(?:,|\r?\n)')
# The apostrophe with which `write_csv` stops a spreadsheet from evaluating a cell.
_FORMULA_ESCAPE = r"^'(?=\s*[=+\-@]|[\t\r])"


@dataclass(frozen=True)
class Result:
    """The outputs of a completed job.

    Every key of `summary` is also an attribute, as in ``result.changed_area_m2``. Each job returns
    a subclass that declares its keys. A notebook displays the report.

    Attributes
    ----------
    directory : Path
        The output directory.
    summary : dict
        The content of summary.json.
    key_metrics : tuple of KeyMetric
        The formatted metrics at the top of the report.
    notes : list of str
        The warnings.
    scenes_finished : int
        For a batch, the number of scenes that succeeded.
    failed_scenes : dict
        For a batch, the error message of each scene that failed.
    """

    directory: Path
    summary: dict[str, Any] = field(repr=False)
    key_metrics: tuple[KeyMetric, ...] = ()

    # The files that the readers open by default. A name without suffix matches any format.
    default_raster: ClassVar[str | None] = None
    default_vector: ClassVar[str | None] = None
    default_table: ClassVar[str | None] = None

    if TYPE_CHECKING:
        job: str = field(init=False)
        notes: list[str] = field(init=False)
        inputs: dict[str, Any] = field(init=False)
        settings: dict[str, Any] = field(init=False)
        seconds: float = field(init=False)
        scenes_finished: int = field(init=False)
        failed_scenes: dict[str, str] = field(init=False)
    else:
        # Hidden from type checkers, so that they report attributes that no subclass declares.
        def __getattr__(self, name: str) -> Any:
            if name not in self.__dict__.get("summary", ()):
                raise AttributeError(f"this {type(self).__name__} has no attribute {name!r}")
            return self.summary[name]

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.summary})

    @property
    def report(self) -> Path:
        """The path of the HTML report."""
        return self.directory / REPORT_FILE

    @property
    def files(self) -> dict[str, Path]:
        """The path of each output file, by name."""
        return {name: self.directory / name for name in self.summary["files"]}

    def read(self, name: str) -> Array:
        """Read the stored values of an output raster.

        Parameters
        ----------
        name : str
            File name, such as "change.tif".

        Returns
        -------
        numpy.ndarray
            Shape (rows, columns) for one band, otherwise (bands, rows, columns).

        Raises
        ------
        InputError
            If the result has no such raster.
        """
        with open_dataset(str(self._find_file(name, [".tif"]))) as dataset:
            return dataset.read(1) if dataset.count == 1 else dataset.read()

    def read_dataarray(self, name: str | None = None, *, masked: bool = True) -> xarray.DataArray:
        """Read an output raster with its coordinates and CRS. Requires the [xarray] extra.

        Parameters
        ----------
        name : str, optional
            File name. Defaults to the job's main raster.
        masked : bool
            If True, apply the scale and offset and return floats with NaN for nodata. If False,
            return the stored values.

        Returns
        -------
        xarray.DataArray
            Dimensions (y, x) for one band, otherwise (band, y, x).

        Raises
        ------
        InputError
            If the result has no such raster.
        """
        require_extra("xarray", "rioxarray", "read_dataarray")
        import rioxarray

        path = self._find_file(name or self.default_raster, [".tif"])
        array = cast("xarray.DataArray", rioxarray.open_rasterio(path, mask_and_scale=masked))
        # Loaded now, because a later run may replace the file.
        with array:
            array.load()
        array.name = path.stem
        return array.squeeze("band", drop=True) if array.sizes["band"] == 1 else array

    def read_geodataframe(
        self, name: str | None = None, layer: str | None = None
    ) -> geopandas.GeoDataFrame:
        """Read an output vector file. Requires the [xarray] extra.

        Parameters
        ----------
        name : str, optional
            File name. Defaults to the job's polygons, in whichever format they were written.
        layer : str, optional
            Layer name. Defaults to the first layer.

        Returns
        -------
        geopandas.GeoDataFrame
            One row per feature.

        Raises
        ------
        InputError
            If the result has no such vector file.
        """
        require_extra("xarray", "geopandas", "read_geodataframe")
        import geopandas

        path = self._find_file(name or self.default_vector, _VECTOR_SUFFIXES)
        return geopandas.read_file(path, layer=layer or 0)

    def read_dataframe(self, name: str | None = None) -> pandas.DataFrame:
        """Read an output table. Requires the [xarray] extra.

        Parameters
        ----------
        name : str, optional
            File name, such as "zones.csv". Defaults to the job's main table.

        Returns
        -------
        pandas.DataFrame
            The table. Text columns stay text, so an identifier such as "007" is preserved.

        Raises
        ------
        InputError
            If the result has no such table.
        """
        require_extra("xarray", "pandas", "read_dataframe")
        return _read_table(self._find_file(name or self.default_table, [".csv"]))

    def _find_file(self, name: str | None, suffixes: Collection[str]) -> Path:
        """Return the output file with this name or stem, or the only one if `name` is None."""
        paths = [path for path in self.files.values() if path.suffix in suffixes]
        matches = [path for path in paths if name in (None, path.name, path.stem)]
        if len(matches) == 1:
            return matches[0]
        if name and (path := self.directory / name).suffix in suffixes and path.is_file():
            return path  # in a subdirectory of a batch
        if not paths:
            raise InputError(f"{self.directory} has no {' or '.join(suffixes)} output file.")
        names = format_list([path.name for path in paths])
        raise InputError(f"`name` must be one of {names}; got {name!r}.")

    def _repr_html_(self) -> str:
        page = html.escape(self.report.read_text(encoding="utf-8"))
        style = "width:100%;height:900px;border:0"
        return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{page}"></iframe>'


ResultT = TypeVar("ResultT", bound=Result)


def commit_result(
    context: JobContext, metrics: Mapping[str, Any], page: ReportPage, result_type: type[ResultT]
) -> ResultT:
    """Stage the report and the summary, then commit all staged files."""
    inputs = context.describe_inputs()
    page = replace(
        page,
        warnings=[format_message(warning) for warning in page.warnings],
        sections=[*page.sections, build_inputs_section(inputs)] if inputs else page.sections,
    )
    _stage_text(context, REPORT_FILE, page.render_html())
    directory = context.output_directory
    staged_names = [file.name for file in directory.staging_directory.iterdir()]
    summary = convert_to_json_types(
        {
            "job": context.job_name,
            "version": __version__,
            "format": SUMMARY_FORMAT_VERSION,
            **metrics,
            "notes": page.warnings,
            "inputs": inputs,
            "settings": context.settings,
            "files": sorted([SUMMARY_FILE, *staged_names]),
            "seconds": round(time.perf_counter() - context.start_time, 2),
        }
    )
    _stage_text(context, SUMMARY_FILE, json.dumps(summary, indent=2, ensure_ascii=False) + "\n")
    directory.commit_staged_files()
    return result_type(directory.path, summary, tuple(page.key_metrics))


def _stage_text(context: JobContext, name: str, text: str) -> None:
    # A file name that is not valid Unicode must not fail a completed run.
    context.get_staged_path(name).write_text(text, encoding="utf-8", errors="replace")


def _read_table(path: Path) -> pandas.DataFrame:
    """Read a file from `write_csv`, which quotes text that resembles a number."""
    import pandas

    names = list(pandas.read_csv(path, encoding="utf-8-sig", nrows=0))
    cells = _CSV_CELL.findall(path.read_text(encoding="utf-8-sig"))[len(names) :]
    # pandas ignores quoting when it infers column types.
    text_types = {names[i % len(names)]: str for i, cell in enumerate(cells) if cell[:1] == '"'}
    table = pandas.read_csv(
        path, encoding="utf-8-sig", dtype=text_types, keep_default_na=False, na_values=[""]
    )
    return table.replace(_FORMULA_ESCAPE, "", regex=True)
