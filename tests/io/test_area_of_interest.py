import geopandas
import numpy as np
import pytest
import shapely

from landlens import InputError, open_source
from landlens.io.area_of_interest import crop_to_area, validate_area
from tests.helpers import UTM, build_transform

BOUNDS = 500_010, 3_599_970, 500_030, 3_599_995
BOX = shapely.box(*BOUNDS)
VALUES = np.arange(1, 2401, dtype=np.float32).reshape(40, 60)


@pytest.mark.parametrize(
    "area",
    [
        BOUNDS,
        np.array(BOUNDS),
        "500010, 3599970; 500030 3599995",
        BOX,
        geopandas.GeoDataFrame(geometry=[BOX], crs=UTM),
        geopandas.GeoSeries([BOX], crs=UTM).to_crs(4326),
    ],
)
def test_crop_to_area_accepts_every_area_type(area):
    source = open_source(VALUES, crs=UTM, transform=build_transform())
    np.testing.assert_array_equal(crop_to_area(source, area).read().values[0], VALUES[5:30, 10:30])


@pytest.mark.parametrize("area", ["1,2,3", (0, 0, np.nan, 1), 5, {"west": 1}])
def test_validate_area_rejects_invalid_bounds(area):
    with pytest.raises(InputError, match="`area` must"):
        validate_area(area)
