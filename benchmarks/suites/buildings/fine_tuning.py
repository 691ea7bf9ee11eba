"""Fine-tuning each bundled model on a few dozen polygons, in a country that it has not seen."""

import shapely

from benchmarks.harness import DATA, Table
from landlens import measure_buildings, open_source, train_buildings
from landlens.geometry.features import compute_footprint
from landlens.io.vector.reader import read_polygons

NEEDS_DATA = TRAINS = True
_POLYGON_COUNT = 36
_CPU_MINUTES = 1
_MODELS = ("buildings", "buildings-fast")


def run(scratch):
    image = DATA / "buildings/scenes/kampala_a.tif"
    truth = image.with_suffix(".geojson")
    grid = open_source(image).grid
    west, south, east, north = compute_footprint(grid).bounds
    polygons = read_polygons(truth, include_attributes=False).align_to_grid(grid)
    labels = polygons.take(shapely.bounds(polygons.geometries)[:, 2].argsort()[:_POLYGON_COUNT])
    test_area = ((west + east) / 2, south, east, north)
    # Training reads 9 m of background around the polygons, and another 9 m of context.
    assert shapely.total_bounds(labels.geometries)[2] + 20 < test_area[0]

    options = {"labels": labels, "minutes": _CPU_MINUTES, "cpu_time": True, "workers": 1}
    rows = []
    for parent in _MODELS:
        tuned = train_buildings(image, scratch / f"{parent}.onnx", start_from=parent, **options)
        steps = tuned.histories[0].steps
        for name, model in ((f"`{parent}`", parent), (f"Fine-tuned, {steps} steps", tuned)):
            scores = measure_buildings(image, model=model, truth=truth, area=test_area).scores
            rows.append([name, scores["iou"], f"{scores['relative_area_error']:+.1%}"])
    title = f"The east half of Kampala, after training on the {_POLYGON_COUNT} westmost polygons"
    yield Table(title, ["Model", "IoU", "Area error"], rows)
