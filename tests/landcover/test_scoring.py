"""Scoring a land-cover map against `truth`."""

import pytest
import shapely

from landlens import InputError, classify
from tests.helpers import write_vector
from tests.landcover.scenes import (
    CODES,
    CUBE,
    FIELD_CENTRES,
    HEIGHT,
    LABELS,
    NAMES,
    NORTH,
    WEST,
    write_cube,
)

pytestmark = pytest.mark.usefixtures("single_setting")


def write_named_points(path, positions):
    points = [shapely.Point(WEST + col + 0.5, NORTH - row - 0.5) for row, col in positions]
    return write_vector(path, points, cover=[NAMES[CODES[position]] for position in positions])


def test_classify_excludes_training_pixels_from_scores():
    result = classify(CUBE, height=HEIGHT, labels=LABELS, truth=CODES)
    assert result.scores["scored_pixels"] == (LABELS == 0).sum()
    assert "inflates the scores" in " ".join(result.notes)
    with pytest.raises(InputError, match="is also a training pixel"):
        classify(CUBE, labels=LABELS, truth=LABELS)


def test_classify_appends_truth_classes_that_model_lacks(landcover_model):
    truth = CODES.copy()
    truth[:16, :16] = 5
    result = classify(CUBE, height=HEIGHT, model=landcover_model, truth=truth)
    assert [entry["code"] for entry in result.scores["classes"]] == [10, 20, 30, 5]
    assert sum(result.scores["confusion_matrix"][3]) == 256
    assert "classes that the model lacks: class 5" in " ".join(result.notes)


def test_classify_matches_truth_classes_by_name(tmp_path):
    labels = write_named_points(tmp_path / "train.gpkg", FIELD_CENTRES)
    test_positions = [(row + 3, col) for row, col in FIELD_CENTRES if CODES[row, col] != 20]
    truth = write_named_points(tmp_path / "test.gpkg", test_positions)
    cube = write_cube(tmp_path / "cube.tif", CUBE)
    options = {"height": HEIGHT, "class_field": "cover"}
    result = classify(cube, labels=labels, truth=truth, **options)
    assert (result.overall_accuracy, result.scores["scored_pixels"]) == (1, 16)

    options["model"] = result.files["model.onnx"]
    renamed = classify(cube, truth=truth, class_names={3: "Water"}, **options)
    assert renamed.overall_accuracy == 1 and renamed.classes[2]["name"] == "Water"
    with pytest.raises(InputError, match="Use the model's codes"):
        classify(cube, class_names=dict(enumerate(NAMES.values(), 1)), **options)
    for training_labels, test_labels in ((labels, CODES), (LABELS, truth)):
        with pytest.raises(InputError, match="cannot be matched"):
            classify(cube, labels=training_labels, truth=test_labels, class_field="cover")
