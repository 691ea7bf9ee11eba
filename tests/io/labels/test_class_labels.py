import numpy as np
import pytest
import shapely

from landlens import InputError, open_source
from landlens.engine.block_engine import BlockEngine
from landlens.io.labels.class_labels import ClassLabels
from tests.helpers import UTM, build_transform, write_vector


@pytest.mark.parametrize(
    ("counts", "names", "expected_codes", "ambiguous_code"),
    [
        ({0: 90, 1: 5, 2: 5}, {}, (1, 2), None),
        ({255: 90, 0: 5, 1: 5}, {}, (0, 1), None),
        ({-1: 90, 0: 5, 1: 5}, {}, (0, 1), None),
        ({65535: 90, 1: 5, 311: 5}, {}, (1, 311), None),
        ({0: 90, 255: 5, 311: 5}, {}, (255, 311), None),
        ({0: 90, 85: 5, 170: 5, 255: 5}, {}, (85, 170), 255),
        ({0: 90, 85: 5, 255: 5}, {255: "Snow"}, (85, 255), None),
        ({1: 5, 2: 5, 255: 90}, {255: "No data"}, (1, 2), None),
        ({0: 30, 1: 30, 2: 40}, {}, (1, 2), 0),
        ({0: 30, 1: 30, 2: 40}, {0: "未利用地"}, (0, 1, 2), None),
        ({0: 30, 1: 30, 2: 40}, {0: "Unclassified"}, (1, 2), None),
    ],
)
def test_resolve_unlabelled_codes_uses_frequencies_and_names(
    counts, names, expected_codes, ambiguous_code
):
    values = np.repeat(list(counts), list(counts.values()))[None].astype(float)
    image = open_source(values)
    with BlockEngine(quiet=True) as engine:
        labels = ClassLabels.open(values, image)
        labels = labels.resolve_unlabelled_codes(image.grid, names, engine.map_items)
    assert labels.codes == expected_codes
    warned_codes = [int(warning.split()[2]) for warning in labels.warnings]
    assert warned_codes == ([] if ambiguous_code is None else [ambiguous_code])


def test_open_assigns_codes_and_names_from_fields_and_class_names(tmp_path):
    transform = build_transform()
    image = open_source(np.ones((1, 3)), crs=UTM, transform=transform)
    points = [shapely.Point(transform @ (col + 0.5, 0.5)) for col in range(3)]
    fields = {"cover": ["Water", "Bare soil", "bare\u00a0 soil "], "code": [5, 7, 7]}
    path = write_vector(tmp_path / "plots.gpkg", points, **fields)

    def read_labels(class_field, class_names=None):
        labels = ClassLabels.open(path, image, class_field=class_field, class_names=class_names)
        return labels.read(image.grid, image.grid.window)[0].tolist(), labels.names

    assert read_labels("cover") == ([2, 1, 1], {1: "Bare soil", 2: "Water"})
    assert read_labels("code") == ([5, 7, 7], {7: "Bare soil", 5: "Water"})
    class_names = {1: "water", 2: "Bare Soil"}
    assert read_labels("cover", {**class_names, 3: "Ice"}) == ([1, 2, 2], class_names)
    with pytest.raises(InputError, match="no code for Bare soil"):
        read_labels("cover", {1: "Water", 2: "Sand"})
