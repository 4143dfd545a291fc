"""Time our defaults beside a hand-tuned Bambi model, mgcv and glmmTMB.

Each measurement is a new process, and each part has its own compiler cache. All the parts together
take about 45 minutes on two cores.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cases
import jobs
import pandas as pd
import real_models
from cases import show

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Bench:
    """A scratch folder, and the command's options."""

    folder: Path
    dbbmi: str | None
    rscript: str | None

    def python(self, who: str, *arguments: Any, seed: int = cases.SEED) -> bytes:
        """Return what a new Python process prints, for "us" or the "peer"."""
        settings = {"PYTENSOR_FLAGS": f"base_compiledir={self.folder / who}", "MPLBACKEND": "Agg"}
        settings["NUMBA_CACHE_DIR"] = str(self.folder / who)
        settings["BENCHMARK_SEED"] = str(seed)
        command, settings = [sys.executable, *arguments], os.environ | settings
        return subprocess.check_output(command, env=settings, cwd=self.folder)

    def run(self, who: str, *job: Any, seed: int = cases.SEED) -> dict[str, float]:
        """Do a job in a new process."""
        printed = self.python(who, HERE / "jobs.py", json.dumps(job), seed=seed)
        return json.loads(printed.splitlines()[-1])

    def warm(self, who: str, *job: Any) -> dict[str, float]:
        """Do a job twice, so that the second finds all its code in the cache."""
        self.run(who, *job)
        return self.run(who, *job)

    def median(self, who: str, times: int, *job: Any) -> dict[str, float]:
        """Do a job with several seeds, and return the median of each figure."""
        runs = [self.run(who, *job, seed=101 + turn) for turn in range(times)]
        return {name: statistics.median(run[name] for run in runs) for name in runs[0]}

    def in_r(self, package: str, rows: pd.DataFrame, formulas: list[str], k: int = 20) -> float:
        """Return the seconds of mgcv's `shash`, or of glmmTMB's gaussian, with the same terms."""
        words = set(re.findall(r"\w+", text := " ".join(formulas)))
        factors = [*re.findall(r"\|(\w+)\)", text), *re.findall(r"by=(\w+)", text)]
        rows = rows.assign(**{name: "g" + rows[name].astype(str) for name in factors})
        rows[[name for name in rows if name in words]].to_csv(path := self.folder / "rows.csv")
        changes = {r"^(sigma|eps|delta) ": "", r"\|p\|": "|", r"logit": "qlogis"}
        if package == "mgcv":
            changes[r"period=\d+"] = "bs='cc'"
            changes[r"\bs\((\w+), by=(\w+)"] = r"\2 + \g<0>"
            changes[r"\bs\((?![^)]*k=)(\w+(\(\w+\))?)"] = rf"\g<0>, k={k}"
            changes[r"\(1\|(\w+)\)"] = r"s(\1, bs='re')"
        else:
            changes |= {r"\bs\((\w+)\)": r"ns(\1, df=5)", r"\bs\((\w+), k=\d+": r"ns(\1, df=3"}
        for old, new in changes.items():
            formulas = [re.sub(old, new, each) for each in formulas]
        script = HERE / "maximum_likelihood.R"
        return float(subprocess.check_output([self.rscript, script, package, path, *formulas]))

    def real(self) -> None:
        """Fit the fifteen real models beside mgcv and glmmTMB."""
        rows = {}
        for name, model in real_models.FIFTEEN.items():
            rows[name] = self.run("us", "real", name, 3)
            if self.rscript and (package := real_models.PEERS.get(name)):
                rows[name][package] = self.in_r(package, *model())
            print(name, rows[name], file=sys.stderr)
        show("Real models, in seconds", rows)

    def unseen(self) -> None:
        """Fit ten more real models, once each."""
        show(
            "More real models", {name: self.run("us", "real", name, 1) for name in real_models.TEN}
        )

    def published(self) -> None:
        """Fit the published model through each interface."""
        job = ("fit", "brm", "published")
        cold = self.run("us", *job)
        rows = {"brm, empty cache": beside(cold, self.run("peer", "fit", "peer", "published"))}
        peer = self.run("peer", "fit", "peer", "published", "loo")
        rows["brm"] = beside(self.warm("us", *job, "loo"), peer)
        rows["sas.Model"] = beside(self.run("us", "fit", "sas.Model", "published"), peer)
        rows["bmb.Model"] = beside(self.warm("peer", "fit", "bmb.Model", "published"), peer)
        show("The published interaction model", rows)

    def other(self) -> None:
        """Fit other inputs beside the peer."""
        rows = {
            case: beside(
                self.warm("us", "fit", "brm", case), self.warm("peer", "fit", "peer", case)
            )
            for case in list(jobs.CASES)[1:-2]
        }
        show("Other inputs", rows)

    def large(self) -> None:
        """Fit large data beside mgcv."""
        self.run("us", "fit", "brm", "smooths", "zscores", "loo", "centiles")
        rows = {}
        for case in filter(None, ("cohort", self.dbbmi, "2,000 groups")):
            job = ("fit", "brm", case, "zscores", "loo", *["centiles"] * (case == "cohort"))
            rows[Path(case).name] = self.median("us", 3, *job)
        if self.rscript:
            seconds = self.in_r("mgcv", cases.cohort(40_000), cases.COHORT, k=10)
            rows["cohort"] |= {"mgcv": seconds, "mgcv ratio": seconds / rows["cohort"]["whole"]}
        show("Large data", rows)

    def calls(self) -> None:
        """Time what follows a fit."""
        found = self.run("us", "calls") | self.run("us", "charts")
        show("Seconds", {name: {"seconds": x} for name, x in found.items()}, 3)

    def recordings(self) -> None:
        """Time recorded responses and other families."""
        found = {n: self.run("us", "recordings", n) for n in (500, 5000, 50_000)}
        ratios = {
            n: {name: x / row["plain"] for name, x in row.items()} for n, row in found.items()
        }
        show(
            "Times the plain fit's seconds, by rows",
            {n: ratios[n] | {"plain": found[n]["plain"], "GB": found[n]["GB"]} for n in found},
        )

    def people(self) -> None:
        """Time repeated measures."""
        show("1,000 individuals", {"seconds": self.run("us", "people")})

    def scoring(self) -> None:
        """Time whole processes that load a saved reference and score one person."""
        score = "import pandas, bambi_sas; bambi_sas.load({!r}).zscores(pandas.read_csv('one.csv'))"
        self.run("us", "references")
        programs = {"import pandas": "import pandas", "one outcome": score.format("one.nc")}
        programs["200 outcomes"] = score.format("many.zip")
        seconds: dict[Any, list[float]] = {key: [] for key in programs}
        for _ in range(11):
            for name, program in programs.items():
                started = time.perf_counter()
                self.python("us", "-c", program)
                seconds[name].append(time.perf_counter() - started)
        show("Scoring", {key: {"seconds": statistics.median(x)} for key, x in seconds.items()})

    def scale(self) -> None:
        """Time more rows, groups and outcomes."""
        self.run("us", "scale", 2000)
        rows = {n: self.run("us", "scale", n) for n in (10_000, 100_000, 1_000_000)}
        self.run("us", "scale", 2000, 500)
        show("Rows", rows | {"100,000 people": self.run("us", "scale", 300_000, 100_000)})
        show("Outcomes", {200: self.run("us", "outcomes", 200)})


def beside(ours: dict[str, float], theirs: dict[str, float]) -> dict[str, float]:
    """Return both sides' figures, and the ratios of their effective draws a second."""
    ratios = {
        f"{key} ratio": ours["ess"] / ours[key] / (theirs["ess"] / theirs[key])
        for key in ("whole", "sampling")
    }
    return ours | {f"peer {key}": value for key, value in theirs.items()} | ratios


if __name__ == "__main__":
    parts = ["published", "other", "large", "calls", "recordings", "people", "scoring", "scale"]
    parts += ["real", "unseen"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=parts, help="by default, all")
    parser.add_argument("--dbbmi", help="the path of dbbmi.csv, which is not shipped")
    parser.add_argument("--rscript", help="an Rscript that has mgcv and glmmTMB")
    options = parser.parse_args()
    for part in options.parts or parts:
        with tempfile.TemporaryDirectory() as scratch:
            getattr(Bench(Path(scratch), options.dbbmi, options.rscript), part)()
