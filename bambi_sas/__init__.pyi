from . import datasets as datasets
from .bridge.families import bccg as bccg
from .bridge.families import bct as bct
from .bridge.families import sinhasinh as sinhasinh
from .bridge.formulas import bf as bf
from .bridge.model import Model as Model
from .graphs.box_cox import BCCG as BCCG
from .graphs.box_cox import BCT as BCT
from .graphs.sinh_arcsinh import SinhArcsinh as SinhArcsinh
from .plots.centiles import plot_centiles as plot_centiles
from .plots.conditional import plot_conditional as plot_conditional
from .plots.effects import plot_effects as plot_effects
from .plots.parameters import plot_params as plot_params
from .plots.predictive import plot_predictive as plot_predictive
from .plots.smooths import plot_smooths as plot_smooths
from .plots.survival import plot_survival as plot_survival
from .plots.worm import plot_worm as plot_worm
from .posterior.averages import above as above
from .response.transforms import Transform as Transform
from .workflow.brm import brm as brm
from .workflow.comparison import compare as compare
from .workflow.fit import Fit as Fit
from .workflow.fits import Fits as Fits
from .workflow.loading import load as load
from .workflow.many import fit_many as fit_many
from .workflow.searching import search as search

__version__: str
