"""Formatting a model card for reports and for the terminal."""

from collections.abc import Mapping
from typing import Any

from landlens.errors import format_list


def format_card_fields(card: Mapping[str, Any]) -> dict[str, str]:
    """Return the non-empty fields of `ModelCard.as_dict()` as text, by label."""
    bands, pixel_size, threshold = card["bands"], card["pixel_size_m"], card["threshold"]
    scores = {name: value for name, value in card["scores"].items() if value is not None}
    text_by_label = {
        "Task": card["task"],
        "Description": card["description"],
        "Architecture": f"{card['architecture']}, version {card['architecture_version']}",
        "Bands": f"{len(bands)}: {format_list(bands)}" if bands else "",
        "Pixel size": f"{pixel_size:.3g} m" if pixel_size else "unknown; input is not resampled",
        "Threshold": "" if threshold is None else f"{threshold:.3g}",
        "Classes": ", ".join(f"{code} {name}" for code, name in card["classes"].items()),
        "Training data": card["training_data"],
        "Scores": ", ".join(f"{name} {value:.3g}" for name, value in scores.items()),
        "Scored on": card["scored_on"],
        "Terms of use": card["terms"],
    }
    # A card is untrusted input, and its control characters must not reach a terminal.
    return {
        label: "".join(character if character.isprintable() else " " for character in text)
        for label, text in text_by_label.items()
        if text
    }
