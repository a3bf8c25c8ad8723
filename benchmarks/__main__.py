"""Run benchmarks by name, and print their tables."""

import argparse
import compileall
import importlib
import pkgutil
from pathlib import Path

import croupier
from benchmarks.harness import BENCHMARKS, table


def main() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        if module.name.startswith("bench_"):
            importlib.import_module(f"benchmarks.{module.name}")
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--only", default="", metavar="TEXT", help="time only the rows whose label has this text")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark {unknown.pop()!r}; choose from {', '.join(BENCHMARKS)}")
    compileall.compile_dir(croupier.__path__[0], quiet=1)  # As an install does, and has done for the peers.
    for name in arguments.names or BENCHMARKS:
        print(f"\n### {name}\n")
        for line in table(name, arguments.only):
            print(line, flush=True)


if __name__ == "__main__":
    main()
