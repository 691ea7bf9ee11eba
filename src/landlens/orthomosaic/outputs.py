"""The file names and the result class of `make_mosaic`."""

from __future__ import annotations

from typing import Any

from landlens.workflow.job_result import Result

ORTHO_FILE_NAME, DSM_FILE_NAME, DTM_FILE_NAME = "ortho.tif", "dsm.tif", "dtm.tif"


class MosaicResult(Result):
    """The result of `make_mosaic`. Its default raster is ``ortho.tif``.

    A rectified single image has only the photo counts, the grid and the control attributes.

    Attributes
    ----------
    photos_used, photos_total : int
        The number of photos in the mosaic, and in the input.
    photos_left_out : dict
        The reason for each excluded photo, by name.
    photos_unmatched : list of str
        The photos without tie points, which are positioned from their tags.
    stray_files : list of str
        The input files that are not camera photos.
    photos : list of dict
        The position, orientation and residuals of each photo in the mosaic.
    crs : str
        The CRS of the mosaic.
    pixel_size_m : float
        The pixel size of the mosaic.
    width, height : int
        The size of the mosaic in pixels.
    covered_area_m2 : float
        The area of the union of the photo footprints.
    median_overlap : int
        The median number of photos that cover a point.
    tie_points : int
        The number of tie points.
    tie_error_px, gps_residual_m : float or None
        The RMS reprojection error and the RMS GPS residual.
    gps_accuracy_m : float or None
        The standard deviation of a position along each axis: as tagged, or larger if the
        residuals show it.
    position_uncertainty_m, scale_uncertainty : float
        The 90 % bounds of the horizontal error and of the relative error of lengths.
    cameras : list of dict
        The name, image size and adjusted calibration of each camera, in pixels.
    flight_dates : list of str
        The dates of the photos, as YYYY-MM-DD.
    coverage_gaps : list of dict
        The position and area of each gap within the flight that fewer than two photos cover.
    vertical_datum : str
        The reference of the elevations. Present only with a surface model.
    dsm_measured_area_m2, dsm_filled_area_m2 : float
        The areas of measured and of interpolated elevations. Present only with a surface model.
    check_points : list of dict
        The error of each check point. Present only with check points.
    check_rmse_x_m, check_rmse_y_m, check_rmse_z_m : float or None
        Their RMS errors towards east, north and up. Present only with check points.
    control_fit : str
        How the ground control was applied. Present only with ground control.
    control_rms_m : float
        The RMS residual of the accepted control marks. Present only with ground control.
    control_marks : list of dict
        The residual of each mark, and whether it was rejected. Present only with ground control.
    """

    default_raster = ORTHO_FILE_NAME

    photos_used: int
    photos_total: int
    photos_left_out: dict[str, str]
    photos_unmatched: list[str]
    stray_files: list[str]
    photos: list[dict[str, Any]]
    crs: str
    pixel_size_m: float
    width: int
    height: int
    covered_area_m2: float
    median_overlap: int
    tie_points: int
    tie_error_px: float | None
    gps_residual_m: float | None
    gps_accuracy_m: float | None
    position_uncertainty_m: float
    scale_uncertainty: float
    cameras: list[dict[str, Any]]
    flight_dates: list[str]
    coverage_gaps: list[dict[str, float]]
    vertical_datum: str
    dsm_measured_area_m2: float
    dsm_filled_area_m2: float
    check_points: list[dict[str, Any]]
    check_rmse_x_m: float
    check_rmse_y_m: float
    check_rmse_z_m: float | None
    control_fit: str
    control_rms_m: float
    control_marks: list[dict[str, Any]]
