"""Bayesian distributional regression for Bambi."""

from importlib.metadata import version

from bambi_sas import datasets
from bambi_sas.bridge.families import bccg, bct, sinhasinh
from bambi_sas.bridge.formulas import bf
from bambi_sas.bridge.model import Model
from bambi_sas.distribution.box_cox import BCCG, BCT
from bambi_sas.distribution.sinh_arcsinh import SinhArcsinh
from bambi_sas.plots.centiles import plot_centiles
from bambi_sas.plots.effects import plot_effects
from bambi_sas.plots.parameters import plot_params
from bambi_sas.plots.predictive import plot_predictive
from bambi_sas.plots.smooths import plot_smooths
from bambi_sas.plots.worm import plot_worm
from bambi_sas.posterior.averages import above
from bambi_sas.response.transforms import Transform
from bambi_sas.workflow.brm import brm
from bambi_sas.workflow.comparison import compare
from bambi_sas.workflow.fit import Fit
from bambi_sas.workflow.fits import Fits, load
from bambi_sas.workflow.many import fit_many

__version__ = version("bambi-sas")
__all__ = [
    "BCCG",
    "BCT",
    "Fit",
    "Fits",
    "Model",
    "SinhArcsinh",
    "Transform",
    "above",
    "bccg",
    "bct",
    "bf",
    "brm",
    "compare",
    "datasets",
    "fit_many",
    "load",
    "plot_centiles",
    "plot_effects",
    "plot_params",
    "plot_predictive",
    "plot_smooths",
    "plot_worm",
    "sinhasinh",
]
