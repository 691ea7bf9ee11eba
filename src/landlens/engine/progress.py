"""The progress bar."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TypeVar

ItemT = TypeVar("ItemT")


def track_progress(items: Iterable[ItemT], total: int, label: str, quiet: bool) -> Iterator[ItemT]:
    """Yield `items`, showing a progress bar in a terminal or notebook unless `quiet`."""
    if not quiet and os.environ.get("LANDLENS_PROGRESS") == "lines":
        # For programs that run the command, such as the QGIS plugin.
        for count, item in enumerate(items, 1):
            print(f"progress {count}/{total} {label}", file=sys.stderr, flush=True)
            yield item
        return
    is_interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    if quiet or total < 2 or not is_interactive:
        yield from items
        return

    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    yield from track(
        items, f"{escape(label):<24}", total, console=Console(stderr=True), transient=True
    )
