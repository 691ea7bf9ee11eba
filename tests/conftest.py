import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

# ONNX Runtime reads this on import, and a test may import it before landlens does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# As in the command line: with PyTorch loaded, each full collection scans a million objects.
gc.set_threshold(200_000)

settings.register_profile("landlens", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("landlens")


@pytest.fixture(scope="session")
def data():
    """The directory of real imagery: $LANDLENS_DATA, or ../shared/data."""
    default_directory = Path(__file__).parents[2] / "shared" / "data"
    directory = Path(os.environ.get("LANDLENS_DATA", default_directory))
    if not directory.is_dir():
        pytest.skip(f"{directory} does not exist; set LANDLENS_DATA")
    return directory
