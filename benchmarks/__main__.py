"""Run the suites named on the command line, or all of them, and print Markdown tables."""

import argparse
import platform
import tempfile
from importlib import import_module
from pathlib import Path
from pkgutil import walk_packages

from benchmarks import suites
from benchmarks.harness import DATA
from landlens import __version__
from landlens.engine.executors import get_default_worker_count


def main() -> None:
    suite_names = [
        module.name.removeprefix(f"{suites.__name__}.")
        for module in walk_packages(suites.__path__, f"{suites.__name__}.")
        if not module.ispkg
    ]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="*", help=f"any of: {', '.join(suite_names)}")
    requested = parser.parse_args().suite
    if unknown := set(requested) - set(suite_names):
        parser.error(f"no such suite: {', '.join(unknown)}")
    print(f"landlens {__version__}, {platform.machine()}, {get_default_worker_count()} workers")
    for name in requested or suite_names:
        suite = import_module(f"{suites.__name__}.{name}")
        if getattr(suite, "NEEDS_DATA", False) and not DATA.is_dir():
            print(f"\nSkipped {name}: {DATA} is absent.")
        elif getattr(suite, "TRAINS", False) and not requested:
            print(f"\nSkipped {name}, which trains networks. Name it to run it.")
        else:
            with tempfile.TemporaryDirectory(prefix="landlens-benchmark-") as scratch:
                for table in suite.run(Path(scratch)):
                    print(f"\n{table.markdown()}", flush=True)


main()
