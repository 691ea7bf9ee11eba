import pytest

from landlens import InputError
from landlens.training.data.validation_split import split_scenes, validate_disjoint_scenes
from tests.training.data.samples import create_scene


def test_split_scenes_divides_single_scene_into_disjoint_blocks():
    training, validation = split_scenes([create_scene(west=500_000)])
    assert (len(training), len(validation)) == (7, 2)
    assert (
        sum(block.read(block.grid.window).valid.size for block in training + validation) == 28_500
    )
    validate_disjoint_scenes(training, validation)


def test_split_scenes_assigns_duplicates_to_same_split():
    scenes = [create_scene(f"{copy}{seed}", seed) for copy in "ab" for seed in range(5)]
    training, validation = split_scenes(scenes)
    assert len(validation) == 2
    assert not {scene.name[1] for scene in training} & {scene.name[1] for scene in validation}


def test_split_scenes_divides_time_series_spatially():
    scenes = [create_scene(str(seed), seed, west=500_000) for seed in range(6)]
    training, validation = split_scenes(scenes)
    assert (len(training), len(validation)) == (6 * 7, 6 * 2)
    validate_disjoint_scenes(training, validation)


def test_split_scenes_excludes_tiles_that_overlap_validation():
    tiles = [create_scene(str(index), index, west=500_000 + 100 * index) for index in range(25)]
    assert split_scenes(tiles) == (tiles[:19], tiles[20:])


def test_validate_disjoint_scenes_rejects_duplicate_image_or_common_area():
    with pytest.raises(InputError, match=r"scene copy .* scene a,"):
        validate_disjoint_scenes([create_scene("a")], [create_scene("copy")])
    training = [create_scene(west=500_000)]
    with pytest.raises(InputError, match="same image or area"):
        validate_disjoint_scenes(training, [create_scene(seed=1, west=500_100)])
    validate_disjoint_scenes(training, [create_scene(seed=1, west=500_190)])
