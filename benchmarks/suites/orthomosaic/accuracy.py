"""Mosaics of the real flights: registration, accuracy and cost.

To time another program in the same run, set LANDLENS_MOSAIC_PEER to its command, with the
placeholders {photos}, {out} and {pixel_size}.
"""

import json
import os
import shlex

import numpy as np

from benchmarks.flights import measure_point_cloud_offsets, measure_surface_errors
from benchmarks.harness import DATA, Table, measure_landlens, measure_python

NEEDS_DATA = True
_FLIGHTS_DIRECTORY = DATA / "flights"
_PEER_LAUNCHER = "import subprocess as s, sys; s.run(sys.argv[1:], check=True, stderr=s.DEVNULL)"


def run(scratch):
    peer_command = shlex.split(os.environ.get("LANDLENS_MOSAIC_PEER", ""))
    registration_rows, cost_rows = [], []
    for name in ("brighton_beach", "bogota_niza", "coal_oil_point"):
        flight_directory, output_directory = _FLIGHTS_DIRECTORY / name, scratch / name
        command = "mosaic", flight_directory, "-o", output_directory, "--overwrite"
        costs = [measure_landlens(*command, "--no-dsm"), measure_landlens(*command)]
        summary, peer_time = json.loads((output_directory / "summary.json").read_text()), None
        if peer_command and summary["gps_residual_m"] is not None:
            placeholders = {
                "photos": flight_directory / "images",
                "out": scratch / "peer.tif",
                "pixel_size": summary["pixel_size_m"],
            }
            arguments = (argument.format(**placeholders) for argument in peer_command)
            peer_time = measure_python("-c", _PEER_LAUNCHER, *arguments).cpu_seconds
        registration_rows.append([name, *_format_registration(summary)])
        cost_rows.append([name, *_format_costs(summary, costs, peer_time)])
    columns = ["Flight", "Photos used", "Reprojection error, px", "GPS or control residual, m"]
    yield Table("Registration", [*columns, "Rejected marks"], registration_rows)
    columns = ["Flight", "Pixel, cm", "CPU seconds, --no-dsm", "With the DSM", "Peak MiB"]
    yield Table("Cost", [*columns, "Peer CPU seconds"], cost_rows)

    covered_fraction, errors = measure_surface_errors(
        scratch / "brighton_beach" / "dsm.tif",
        _FLIGHTS_DIRECTORY / "brighton_beach" / "reference_points.laz",
    )
    yield Table(
        "The DSM of brighton_beach against its reference points, less one plane",
        ["Points covered", "Median error, m", "90th percentile, m"],
        [[f"{covered_fraction:.1%}", *(f"{e:.2f}" for e in np.percentile(abs(errors), (50, 90)))]],
    )
    offsets = measure_point_cloud_offsets(
        scratch / "brighton_beach" / "ortho.tif",
        _FLIGHTS_DIRECTORY / "brighton_beach" / "reference_points.laz",
    )
    shift = np.median(offsets, axis=0)
    metrics = np.hypot(*shift), *np.percentile(np.hypot(*(offsets - shift).T), (50, 90))
    yield Table(
        "brighton_beach against its reference points",
        ["Patches", "Overall shift, m", "Median residual offset, m", "90th percentile, m"],
        [[len(offsets), *(f"{metric:.2f}" for metric in metrics)]],
    )


def _format_registration(summary):
    rejected_marks = [
        f"{mark['target']} in {mark['photo']}, {mark['residual_m']:.1f} m"
        for mark in summary.get("control_marks", [])
        if mark["rejected"]
    ]
    return [
        f"{summary['photos_used']} of {summary['photos_total']}",
        f"{summary['tie_error_px']:.1f}",
        f"{summary['gps_residual_m'] or summary['control_rms_m']:.2f}",
        "; ".join(rejected_marks),
    ]


def _format_costs(summary, costs, peer_time):
    return [
        f"{100 * summary['pixel_size_m']:.3g}",
        *(f"{cost.cpu_seconds:.1f}" for cost in costs),
        f"{max(cost.peak_mib for cost in costs):.0f}",
        f"{peer_time:.1f}" if peer_time else "",
    ]
