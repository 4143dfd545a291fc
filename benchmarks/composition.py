"""Run the test of combinations over many more of them, with real fits, and list any that fail."""

import argparse
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import cases

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from combinations import Case, check


def attempt(seed: int) -> tuple[Case, float, str]:
    """Return a case, its seconds, and what was wrong with it. Every other one is sampled."""
    case, start, fault = Case.drawn(seed), time.perf_counter(), ""
    try:
        check(case, is_sampled=seed % 2 == 0)
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        fault = f"{type(error).__name__} in {place.name}: {' '.join(str(error).split())[:200]}"
    return case, time.perf_counter() - start, fault


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int)
    options, failures = parser.parse_args(), 0
    with ProcessPoolExecutor(initializer=cases.quiet) as pool:
        seeds = range(options.first, options.first + options.count)
        for case, seconds, fault in pool.map(attempt, seeds):
            failures += bool(fault)
            if fault or seconds > 20:
                print(*vars(case).values(), f"{seconds:.0f} s", fault, sep="; ", flush=True)
    print(f"{failures} of {options.count} combinations failed")
