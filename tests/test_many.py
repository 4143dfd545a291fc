import multiprocessing
import os
import signal
import time
from concurrent.futures import CancelledError, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool

import numpy as np
import pandas as pd
import pytest
from distributed import Client
from helpers import estimate, linear_rows

import bambi_sas as sas
from bambi_sas import _messages
from bambi_sas.workflow import jobs

GOOD = ["y", "../a`b & c~", "Y"]
ROWS = linear_rows().assign(
    **{GOOD[1]: lambda d: d.y * d.base, "Y": lambda d: d.y * 100, "flat": 1.0}
)


def many(outcomes=GOOD, data=ROWS, **options):
    options = {"random_seed": 1, "progressbar": False, **options}
    return sas.fit_many(sas.bf("log(v) ~ x + (1|g)", "sigma ~ x"), data, outcomes, **options)


@pytest.fixture(scope="module")
def local():
    return many()


class Counting(ThreadPoolExecutor):
    """Runs the first ``survivors`` jobs, then fails as a pool with a killed worker does."""

    def __init__(self, survivors=99):
        super().__init__(1)
        self.jobs, self.survivors = 0, survivors

    def submit(self, function, *arguments):
        def killed():
            raise BrokenProcessPool("a worker was killed")

        self.jobs += 1
        return (
            super().submit(killed)
            if self.jobs > self.survivors
            else super().submit(function, *arguments)
        )


def test_each_outcome_gets_its_own_fit(local):
    assert list(local) == GOOD
    gap = local["Y"].summary()["mean"] - local["y"].summary()["mean"]
    assert gap["Intercept"] == pytest.approx(np.log(100), abs=0.01)
    assert local.diagnostics()["ok"].all()
    rows = ROWS[:4].set_axis([5, 5, 1, 0])
    table = local.zscores(rows)
    assert list(table.index) == [5, 5, 1, 0]
    np.testing.assert_array_equal(table[GOOD[1]], estimate(local[GOOD[1]].zscores(rows)))


def test_bad_outcomes_do_not_stop_the_rest(local):
    with pytest.warns(UserWarning, match="2 of 3 outcomes failed"):
        fits = many(["flat", "Y", "absent"])
    assert "constant" in fits.errors["flat"]
    assert "Unknown column" in fits.errors["absent"]
    assert "flat" not in fits
    pd.testing.assert_frame_equal(fits.zscores(), local.zscores()[["Y"]], check_exact=True)


def test_processes_give_the_same_draws(local):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pd.testing.assert_frame_equal(
            many(executor=pool).zscores(), local.zscores(), check_exact=True
        )


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with Client(host="127.0.0.1", **options) as client:
        yield client


def test_dask_gives_the_same_draws(local, client):
    fits = many(executor=client.get_executor())
    found = fits.zscores(ROWS, executor=client.get_executor())
    pd.testing.assert_frame_equal(found, local.zscores(), check_exact=True)


def test_a_dask_workers_error_is_not_remembered(client, tmp_path):
    flag, here = tmp_path / "broken", os.getpid()

    def bend(x):
        if os.getpid() != here and flag.exists():
            raise RuntimeError("the worker broke")
        return np.tanh(x)

    def run():
        options = {"extra_namespace": {"bend": bend}, "random_seed": 0, "progressbar": False}
        return sas.fit_many("v ~ bend(x)", ROWS, ["y"], client.get_executor(), **options)

    flag.touch()
    with pytest.warns(UserWarning, match="the worker broke"):
        run()
    flag.unlink()
    assert list(run()) == ["y"]


def test_a_dask_result_that_cannot_be_unpickled_is_an_error(client):
    def unreadable():
        class Result:
            def __reduce__(self):
                return int, ("no number",)

        return Result()

    found = jobs.run(
        "", ["y"], lambda _: jobs.Job(unreadable, (), 0), client.get_executor(), 1, False
    )
    assert "no number" in dict(found)["y"].cause


def test_a_killed_dask_worker_loses_nothing(client, tmp_path):
    flag, here = tmp_path / "killed", os.getpid()

    def bend(x):
        if os.getpid() != here and not flag.exists():
            flag.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return np.tanh(x)

    options = {"extra_namespace": {"bend": bend}, "random_seed": 0, "progressbar": False}
    fits = sas.fit_many("v ~ bend(x)", ROWS, GOOD, client.get_executor(), **options)
    assert flag.exists()
    expected = sas.fit_many("v ~ bend(x)", ROWS, GOOD, **options)
    pd.testing.assert_frame_equal(fits.zscores(), expected.zscores(), check_exact=True)


def test_a_rerun_does_only_what_is_missing_or_changed(local, tmp_path):
    def rerun(**options):
        with Counting() as pool:
            fits = many(executor=pool, directory=tmp_path, **options)
        return pool.jobs, fits

    with Counting(survivors=2) as pool, pytest.warns(UserWarning, match="killed"):
        many(executor=pool, directory=tmp_path)
    count, fits = rerun()
    assert count == 1
    assert len(list(tmp_path.iterdir())) == 3
    pd.testing.assert_frame_equal(fits.zscores(), local.zscores(), check_exact=True)
    assert rerun(data=ROWS.assign(unused=1), cores=1)[0] == 0
    next(tmp_path.iterdir()).write_bytes(b"damaged")
    assert rerun()[0] == 1
    assert rerun(data=ROWS.assign(Y=ROWS.Y + 1))[0] == 1
    for change in ({"random_seed": 2}, {"priors": {"eps": 0}}, {"draws": 999}):
        assert rerun(outcomes=["y"], **change)[0] == 1


def test_a_fault_that_all_outcomes_share_is_refused_at_once():
    with pytest.raises(ValueError, match="Unknown column 'g'"):
        many(data=ROWS.drop(columns="g"))
    with pytest.raises(ValueError, match="Did you mean 'draws'"):
        many(drawz=3)


def test_ctrl_c_stops_the_running_fits(monkeypatch):
    futures = []

    def interrupt(pending, *_):
        futures.extend(pending)
        raise KeyboardInterrupt

    monkeypatch.setattr("bambi_sas.workflow.jobs.wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        many(["y"], draws=200_000)
    with pytest.raises(CancelledError):
        futures[0].result()


def test_each_outcome_has_its_own_censoring():
    data = ROWS.assign(y_status=np.resize(["none", "left"], 200), Y_status="none", status="none")
    options = {"family": "gaussian", "progressbar": False}
    fits = sas.fit_many("censored(log(v), v_status) ~ x", data, ["y", "Y"], **options)
    assert [(fit.zscores().bound != "").sum() for fit in fits.values()] == [100, 0]
    with pytest.raises(ValueError, match=r"share the column 'status'.*v_status"):
        sas.fit_many("censored(log(v), status) ~ x", data, ["y", "Y"], **options)


def test_a_missing_value_costs_only_its_own_cell(local):
    rows = ROWS[:4].assign(Y=[300, np.nan, 300, 300])
    for method in (local.zscores, local.harmonise):
        assert np.argwhere(method(rows).isna()).tolist() == [[1, 2]]
    assert local.evaluate(rows).n.tolist() == [4, 4, 3]


def test_fits_do_what_a_fit_does_from_one_file_with_no_rows(local, tmp_path):
    local.save(tmp_path / "atlas.zip")
    assert np.array(ROWS.y[0]).tobytes() not in (tmp_path / "atlas.zip").read_bytes()
    fits, new = sas.load(tmp_path / "atlas.zip"), ROWS[:40].assign(g="new")
    assert list(fits) == GOOD
    assert "no training rows" in repr(fits["y"])
    adapted, one = fits.adapt(new), local["Y"].adapt(new)
    np.testing.assert_array_equal(adapted.zscores(new)["Y"], estimate(one.zscores(new)))
    np.testing.assert_array_equal(adapted.harmonise(new)["Y"], one.harmonise(new))
    pd.testing.assert_frame_equal(adapted.evaluate(new, "f").loc["Y"], one.evaluate(new, "f"))
    table = adapted.centiles(new[["x", "g"]], z=[-2, 2])
    pd.testing.assert_frame_equal(
        table.query("outcome == 'Y'").iloc[:, 1:], one.centiles(new, z=[-2, 2])
    )

    content = bytearray((tmp_path / "atlas.zip").read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "damaged.zip").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        sas.load(tmp_path / "damaged.zip")


def test_an_outcome_that_cannot_be_adapted_does_not_stop_the_others(local):
    with pytest.warns(UserWarning, match="1 of 3 outcomes failed: 'Y'"):
        adapted = local.adapt(ROWS[:40].assign(g="new", Y=ROWS.y))
    assert list(adapted) == GOOD[:2]
    assert "can't explain" in adapted.errors["Y"]


def test_fits_beyond_the_memory_limit_are_the_same(local, monkeypatch):
    monkeypatch.setattr("bambi_sas.workflow.shelves._MOST_BYTES_IN_MEMORY", 0)
    pd.testing.assert_frame_equal(many().zscores(), local.zscores(), check_exact=True)


def test_a_resumed_run_warns_again_and_tidies_up(tmp_path):
    for _ in range(2):
        (tmp_path / ".killed.partial").write_bytes(b"half")
        with pytest.warns(UserWarning, match="3 of 3 fits need a look"):
            fits = many(directory=tmp_path, draws=30)
        assert [path.suffix for path in tmp_path.iterdir()] == [".nc"] * 3
    pd.testing.assert_frame_equal(sas.load(tmp_path).zscores()[GOOD], fits.zscores())


@pytest.mark.filterwarnings("ignore:.*[Dd]ropp")
def test_training_rows_keep_their_order_when_outcomes_drop_different_ones():
    data = ROWS.set_axis([f"r{i}" for i in range(len(ROWS))]).copy()
    data.loc["r0", "y"] = data.loc["r7", "Y"] = np.nan
    assert list(many(["y", "Y"], data, dropna=True).zscores().index) == list(data.index)


def test_one_warning_serves_all_outcomes():
    data = ROWS.assign(y=ROWS.y.mask(ROWS.index < 3))
    fits = sas.fit_many("v ~ s(x, k=5)", data, GOOD, family="gaussian", dropna=True, random_seed=1)
    with pytest.warns(UserWarning, match="outside its training range") as said:
        fits.evaluate(ROWS.assign(x=ROWS.x.mask(ROWS.index == 5, 50)))
    assert len(said) == 1


def test_a_dask_client_is_an_executor_and_its_threads_lose_no_warning():
    def job(name):
        time.sleep(0.05)
        _messages.warn(f"Column {name!r} is odd.")
        time.sleep(0.05)

    names, options = [f"y{i}" for i in range(6)], {"processes": False, "dashboard_address": None}
    with Client(n_workers=1, threads_per_worker=2, **options) as client, pytest.warns() as said:
        found = dict(jobs.run("", names, lambda n: jobs.Job(job, (n,), 0), client, 1, False))
    assert found == dict.fromkeys(names)
    assert sum("is odd" in str(each.message) for each in said) == 6
