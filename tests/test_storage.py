import pickle
import resource
import shutil
import subprocess
import sys
import tracemalloc
import zipfile
from pathlib import Path

import bambi as bmb
import damage
import h5py
import numpy as np
import pandas as pd
import psutil
import pytest
import xarray as xr
from helpers import brm, fit_at, linear_rows
from hypothesis import given, settings
from hypothesis import strategies as st

import bambi_sas as sas
from bambi_sas.storage import files, unsealed


@pytest.fixture
def saved(growth_fit, tmp_path):
    growth_fit.save(tmp_path / "fit.nc", data=True)
    return tmp_path / "fit.nc"


def rewrite(path, change):
    """Change a file's attributes, and give it the checksum that goes with them."""
    with h5py.File(path, "r+") as file:
        change(file.attrs)
    path.write_bytes(files.sealed(path.read_bytes()))


def test_a_saved_or_pickled_fit_is_whole(growth_fit, saved):
    for fit in (sas.load(saved), pickle.loads(pickle.dumps(growth_fit))):
        assert str(fit.model) == str(growth_fit.model)
        assert set(repr(fit).splitlines()) >= set(repr(growth_fit).splitlines())
        pd.testing.assert_frame_equal(fit.zscores(), growth_fit.zscores(), check_exact=True)
        assert fit.loo().elpd == growth_fit.loo().elpd
        assert set(fit.idata.children) == set(growth_fit.idata.children)
        assert fit.idata.posterior.identical(growth_fit.idata.posterior)


def test_a_new_process_gives_identical_answers(growth_fit, saved):
    script = "import sys, bambi_sas; print(bambi_sas.load(sys.argv[1]).centiles().to_csv())"
    run = subprocess.run([sys.executable, "-c", script, saved], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert run.stdout.strip() == growth_fit.centiles().to_csv().strip()


def test_only_the_used_columns_are_saved(tmp_path):
    brm("y ~ x", linear_rows().assign(name="Secret Person")).save(tmp_path / "fit.nc", data=True)
    assert b"Secret Person" not in (tmp_path / "fit.nc").read_bytes()
    with xr.open_datatree(tmp_path / "fit.nc") as tree:
        assert list(tree["training_data"].data_vars) == ["column_0", "column_1", "index_0"]


def test_a_failed_write_raises_and_leaves_the_old_file(growth_fit, saved):
    before, limits = saved.read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            growth_fit.save(saved)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_replacing_a_file_keeps_its_permissions(growth_fit, saved):
    saved.chmod(0o600)
    growth_fit.save(saved)
    assert saved.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("share", [0.0, 0.02, 0.5, 0.98, 0.999])
def test_damage_anywhere_is_refused(saved, share):
    content = bytearray(saved.read_bytes())
    content[int(share * len(content))] ^= 1
    saved.write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        sas.load(saved)


@pytest.mark.parametrize("name", damage.FILES[1:])
@pytest.mark.parametrize("seed", range(5))
def test_a_file_damaged_at_random_is_refused_or_right(name, seed, tmp_path):
    assert damage.outcome(damage.DATA / name, seed, tmp_path) != "wrong"


@pytest.mark.parametrize("name", ["version_1/groups.nc", "version_2/groups.nc"])
def test_damage_that_would_make_hdf5_spin_is_refused(name, tmp_path, monkeypatch):
    monkeypatch.setattr(unsealed, "_SECONDS", 3)
    content = bytearray((damage.DATA / name).read_bytes())
    start = content.index(b"GCOL")
    content[start + 16 : start + 32] = bytes(16)
    (tmp_path / "fit.nc").write_bytes(content)
    with pytest.raises(ValueError, match="damaged"):
        sas.load(tmp_path / "fit.nc")


def test_an_archive_that_would_unpack_to_more_is_refused_from_its_index(tmp_path):
    with (path := tmp_path / "fits.zip").open("w+b") as file:
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("0.nc", bytes(10**8))
            archive.writestr("index.json", '{"outcomes": ["y"], "errors": {}}')
        files.seal(file)
    tracemalloc.start()
    with pytest.raises(ValueError, match="damaged"):
        sas.load(path)
    assert tracemalloc.get_traced_memory()[1] < 10**7
    tracemalloc.stop()


def test_an_archive_is_not_held_open_so_windows_can_replace_it(tmp_path):
    path = Path(shutil.copy(damage.DATA / "version_2" / "many.zip", tmp_path))
    fits = sas.load(path)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
    fits.save(path)
    assert list(sas.load(path)) == list(fits)


def test_a_fit_is_a_snapshot(tmp_path):
    model = sas.Model("y ~ x", linear_rows())
    first = sas.Fit(model, model.fit(random_seed=0, progressbar=False))
    before, printed = first.centiles(), str(first.model)
    model.set_priors({"eps": 0, "delta": 1})
    model.set_alias({"x": "slope"})
    first.model.set_priors({"eps": 1})
    first.save(tmp_path / "fit.nc", data=True)
    for fit in (first, sas.load(tmp_path / "fit.nc")):
        pd.testing.assert_frame_equal(fit.centiles(), before)
    assert str(fit.model) == printed


def test_what_the_user_adds_to_idata_is_kept_with_the_rows(tmp_path):
    fit = brm("y ~ x", linear_rows())
    fit.model.predict(fit.idata, "response", random_seed=0)
    fit.idata["posterior"]["twice"] = 2 * fit.idata.posterior["x"]
    fit.save(tmp_path / "fit.nc", data=True)
    loaded = sas.load(tmp_path / "fit.nc").idata
    assert loaded.posterior_predictive.equals(fit.idata.posterior_predictive)
    assert loaded.posterior["twice"].equals(fit.idata.posterior["twice"])


def test_truncated_foreign_and_newer_files(saved, tmp_path):
    other = tmp_path / "other.nc"
    for content in (saved.read_bytes()[:50_000], b"", b"x,y\n1,2\n"):
        other.write_bytes(content)
        with pytest.raises(ValueError, match="truncated"):
            sas.load(other)
    xr.Dataset({"a": 1}).to_netcdf(other, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a bambi-sas fit"):
        sas.load(other)
    rewrite(saved, lambda attrs: attrs.update(format_version=99))
    with pytest.raises(ValueError, match="Upgrade"):
        sas.load(saved)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"record": "name"', '"record": "path"'),
        ('"helper": "log"', '"helper": "open"'),
        ('"name": "LogNormal"', '"name": "sample"'),
    ],
)
def test_a_file_names_no_code(saved, old, new):
    def change(attrs):
        assert old in attrs["description"]
        attrs["description"] = attrs["description"].replace(old, new)

    rewrite(saved, change)
    with pytest.raises(ValueError, match="Can't rebuild"):
        sas.load(saved, {"np": np})


def test_own_code_must_be_passed_again_and_be_the_same(tmp_path):
    own = {
        "bend": np.tanh,
        "asinh": sas.Transform(np.arcsinh, np.sinh, lambda y: -np.log1p(y**2) / 2),
    }
    priors = {"bend(x)": bmb.Prior("Normal", mu=0, sigma=np.array([2.0]))}
    names = own | {"knots": [1.3, 1.6]}
    fit = brm(
        "asinh(y) ~ bend(x) + bs(base, knots=knots)",
        linear_rows(),
        extra_namespace=names,
        priors=priors,
    )
    fit.save(tmp_path / "fit.nc", data=True)
    with pytest.raises(ValueError, match=r"extra_namespace=.'asinh'"):
        sas.load(tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"bend\(x\) no longer"):
        sas.load(tmp_path / "fit.nc", own | {"bend": np.sin})
    pd.testing.assert_frame_equal(sas.load(tmp_path / "fit.nc", own).zscores(), fit.zscores())


@settings(max_examples=25)
@given(
    st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="`"), min_size=1),
    st.sampled_from(
        [
            pd.RangeIndex(6, name="id"),
            pd.Index(list("aab/é ")),
            pd.date_range("2020", periods=6, tz="Europe/London")[[0, 1, 2, 3, 5, 4]],
            # pandas 2 can't read the zones of dateutil 4.
            pd.date_range(
                "2020", periods=6, tz="dateutil/Europe/London" if pd.__version__ >= "3" else "UTC"
            ),
            pd.MultiIndex.from_product([[1, 2], list("xyz")], names=["a", None]),
        ]
    ),
    st.sampled_from([[0, 1] * 3, [True, False] * 3, [0.5, 1e-300, 3, 4, 5, 6]]),
)
def test_any_name_index_and_type_survives(tmp_path_factory, name, index, base):
    data = pd.DataFrame({f"y{name}": np.arange(1.0, 7) ** 2, "base": base}, index)
    fit = fit_at(f"difference(`y{name}`, base) ~ 1", data, "gaussian", Intercept=1, sigma=2)
    path = tmp_path_factory.mktemp("fits") / "fit.nc"
    fit.save(path, data=True)
    pd.testing.assert_frame_equal(
        sas.load(path).zscores(), fit.zscores(), check_exact=True, check_freq=False
    )
