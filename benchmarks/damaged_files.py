"""Load thousands of damaged files of every format, under a cap on memory, and time each."""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import cases
import pandas as pd

import bambi_sas as sas

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import damage

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="for each file")
    options, rows = parser.parse_args(), {}
    cases.quiet()
    resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30, 4 * 2**30))
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: damage.DATA / name for name in damage.FILES}
        paths["format 3"] = Path(folder) / "today.nc"
        sas.load(paths[damage.FILES[0]]).save(paths["format 3"], data=True)
        for name, path in paths.items():
            seeds = range(options.first, options.first + options.count)
            runs = [cases.timed(lambda p=path, s=s: damage.outcome(p, s, folder)) for s in seeds]
            outcomes, seconds = map(pd.Series, zip(*runs, strict=True))
            rows[name] = {**outcomes.value_counts(), "longest, s": seconds.max()}
            print(
                name, "wrong:", [seeds[i] for i in outcomes.index[outcomes == "wrong"]], flush=True
            )
    cases.show("Damaged files", rows)
