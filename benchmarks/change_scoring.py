"""Evaluation of change detection on labelled scenes, with optional simulated perturbations."""

from collections.abc import Callable, Iterable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.harness import DATA
from landlens import detect_change

LEVIR = DATA / "change" / "levir"
# The method alone, without co-registration or post-processing.
RAW_OPTIONS = {"align": False, "clean": False}


def read_levir_split(split: str) -> list[str]:
    return (LEVIR / "list" / f"{split}.txt").read_text().split()


def list_scene_names(directory: Path) -> list[str]:
    return sorted(path.stem for path in (directory / "A").iterdir())


def find_scene_files(directory: Path, name: str) -> list[Path]:
    """Return the before, after and label files of the scene `name`."""
    return [next((directory / role).glob(f"{name}.*")) for role in ("A", "B", "label")]


def link_dataset(directory: Path, splits: dict[str, Iterable[str]], output_directory: Path) -> Path:
    """Create symbolic links to scenes of `directory`, in the layout that `train_change` reads."""
    for split, names in splits.items():
        for file in (file for name in names for file in find_scene_files(directory, name)):
            link = output_directory / split / file.parent.name / file.name
            link.parent.mkdir(parents=True, exist_ok=True)
            if not link.exists():
                link.symlink_to(file)
    return output_directory


def compute_pooled_metrics(
    directory: Path,
    names: Iterable[str],
    *,
    perturb: Callable[[np.ndarray], np.ndarray] | None = None,
    swapped: bool = False,
    **options: object,
) -> tuple[float, float, float]:
    """Return precision, recall and F1 of the changed class over the pixels of all scenes.

    `perturb` is applied to the earlier image, and `swapped` reverses the order of the dates.
    """
    confusion = np.zeros((2, 2))
    for name in names:
        before, after, truth = find_scene_files(directory, name)
        if perturb:
            perturbed = perturb(np.asarray(Image.open(before), np.float32))
            before = perturbed.clip(0, 255).round().astype(np.uint8)
        images = (after, before) if swapped else (before, after)
        result = detect_change(*images, truth=truth, workers=1, **options)
        confusion += result.scores["confusion_matrix"]
    true_positives = confusion[0, 0]
    predicted_count, reference_count = confusion[:, 0].sum(), confusion[0].sum()
    return (
        float(true_positives / max(predicted_count, 1)),
        float(true_positives / reference_count),
        float(2 * true_positives / (predicted_count + reference_count)),
    )


def compute_pooled_f1(directory: Path, names: Iterable[str], **options: object) -> float:
    return compute_pooled_metrics(directory, names, **options)[2]


def shift_image(image: np.ndarray) -> np.ndarray:
    return np.pad(image, ((0, 0), (2, 0), (0, 0)), "edge")[:, :-2]


def shift_shadows(image: np.ndarray) -> np.ndarray:
    """Treat the darkest 10 % of the pixels as shadow, and move it 4 pixels in x and in y."""
    brightness = image.mean(axis=2)
    shadow = cv2.blur((brightness < np.percentile(brightness, 10)).astype(np.float32), (3, 3))
    return image * ((1 - 0.45 * np.roll(shadow, (4, 4), (0, 1))) / (1 - 0.45 * shadow))[..., None]


def simulate_senescence(image: np.ndarray) -> np.ndarray:
    """Shift each pixel towards yellow in proportion to its excess green index."""
    greenness = cv2.blur(2 * image[..., 1] - image[..., 0] - image[..., 2], (3, 3))
    low, high = np.percentile(greenness, (30, 95))
    return image * (1 + np.clip((greenness - low) / (high - low), 0, 1)[..., None] * (0.5, 0.1, 0))


PERTURBATIONS = {
    "Unperturbed": None,
    "Two-pixel shift": shift_image,
    "Moved shadows": shift_shadows,
    "Seasonal colour": simulate_senescence,
}
