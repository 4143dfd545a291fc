"""The families, one record each. ``graphs/families.py`` has their PyMC forms."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from bambi_sas.distribution import (
    beta_kernels,
    box_cox_kernel,
    count_kernels,
    kernel,
    student_kernel,
    tail_kernels,
)
from bambi_sas.distribution.box_cox_law import BoxCoxLaw
from bambi_sas.distribution.discrete_laws import (
    BetaBinomialLaw,
    InflatedBetaLaw,
    NegativeBinomialLaw,
    PoissonLaw,
)
from bambi_sas.distribution.laws import Law, NormalLaw, SinhArcsinhLaw, StudentLaw
from bambi_sas.distribution.scipy_laws import (
    BetaLaw,
    ExGaussianLaw,
    GammaLaw,
    LaplaceLaw,
    LognormalLaw,
    SciPyLaw,
    WaldLaw,
)
from bambi_sas.response.recording import Recording


@dataclass(frozen=True)
class Role:
    """One parameter: its usual link, and how to scale its default priors on that link's scale.

    Attributes
    ----------
    typical : callable or None
        The prior's centre, from the centre and the spread of the response. None for the location,
        whose sizes all follow the response.
    link : str
    intercept_sd, slope_sd, tau : float
        ``tau`` is the scale of the standard deviation of smooths and group effects.
    information : float
        The Fisher information of one row.
    is_shape : bool
        Whether large values overflow, so that its priors need light tails.
    meaning : str
    is_known : bool
        Whether a column gives its value, so that its predictor is one offset.
    """

    typical: Callable[[float, float], float] | None
    link: str = "log"
    intercept_sd: float = 2.5
    slope_sd: float = 0.5
    tau: float = 0.5
    information: float = 2.0
    is_shape: bool = False
    meaning: str = ""
    is_known: bool = False


@dataclass(frozen=True)
class Family:
    """All that is particular to one family.

    Attributes
    ----------
    roles : dict of str to Role
        By parameter, location first.
    law : callable
        From the parameters, on the scales of their usual links, to the NumPy distribution.
    kernels : tuple
        For the density and for a tail. One that is None is compiled from its PyMC graph.
    score : callable, optional
        A kernel for the normal score, if that is quicker than by way of the tail.
    support : tuple of float
    located : callable
        From the response to what the location describes.
    blurred : callable, optional
        If the location only shifts or scales the response: from a value, and the log SD of a normal
        change in the location's predictor, to the distribution of that value.
    recording : Recording, optional
        If it has masses at single values: what makes those of its law, which is continuous.
    """

    roles: dict[str, Role]
    law: Callable[..., Law]
    kernels: tuple[Any, Any] = (None, None)
    score: Any = None
    support: tuple[float, float] = (-math.inf, math.inf)
    located: Callable[[np.ndarray], np.ndarray] = np.asarray
    blurred: Callable[[Any, Any], Law] | None = None
    recording: Recording | None = None

    @property
    def is_count(self) -> bool:
        """Whether it is of whole numbers."""
        return bool(self.recording and self.recording.step)

    @property
    def learnt(self) -> dict[str, Role]:
        """The roles of the parameters that no column gives."""
        return {name: role for name, role in self.roles.items() if not role.is_known}


def _lognormal(median: Any, log_sd: Any) -> Law:
    return BoxCoxLaw(np.log(median), log_sd, 0.0)


def _location(link: str) -> Role:
    return Role(None, link, meaning="location")


def _precision(typical: Callable[[float, float], float]) -> Role:
    return Role(typical, slope_sd=1.0, tau=1.0, information=0.5)


# Any family's chance of a zero. Its typical value comes from the share of zeros.
HURDLE = Role(lambda *_: 0.5, "logit", 1.5, 1.0, 1.0, 0.2, meaning="chance of zero")
# Beside a learnt sigma, a known standard error is a parameter whose predictor is one offset.
KNOWN_ERROR = Role(lambda *_: 1.0, is_known=True)
_TRIALS = Role(lambda *_: 1.0, "identity", is_known=True)
_END = Role(lambda *_: 0.5, "logit", 2.0, 1.0, 1.0, 0.1, meaning="chance of an end")
# The beta, once zoi or coi has a formula.
INFLATED_BETA = "zero_one_inflated_beta"
_COUNTS: dict[str, Any] = {"support": (-0.5, math.inf), "recording": Recording(1.0, floor=0.0)}

_MU, _POSITIVE_MU, _POSITIVE = _location("identity"), _location("log"), (0.0, math.inf)
_SCALE = Role(lambda centre, spread: spread, meaning="scale")
_RELATIVE_SCALE = Role(lambda centre, spread: math.asinh(spread / centre), meaning="scale")
# With a scale far above the data's, or very heavy tails, a Box-Cox distribution is mostly cut off
# and has spurious modes. So these priors are tighter than the others of their kind.
_BOX_COX_SCALE = Role(
    lambda centre, spread: math.asinh(spread / centre) / 2, "log", 0.8, meaning="scale"
)
_SKEW = Role(lambda *_: 0.0, "identity", 0.5, 0.25, 0.25, 2.34, True, "skew")
_TAIL = Role(lambda *_: 1.0, "log", 0.5, 0.25, 0.1, 0.65, True, "tails")
_DEGREES = Role(lambda *_: 12.0, "log", 1.0, 0.25, 0.25, 0.05, True, "tails")
_BOX_COX_DEGREES = Role(lambda *_: 15.0, "log", 0.75, 0.2, 0.1, 0.05, True, "tails")
_POWER = Role(lambda *_: 0.5, "identity", 1.25, 0.5, 0.25, 0.03, True, "skew")
exp = np.exp

FAMILIES = {
    "sinhasinh": Family(
        {"mu": _MU, "sigma": _SCALE, "eps": _SKEW, "delta": _TAIL},
        SinhArcsinhLaw,
        kernels=(kernel.sinh_arcsinh, kernel.sinh_arcsinh_tail),
        score=kernel.sinh_arcsinh_sloped_score,
        blurred=NormalLaw,
    ),
    "gaussian": Family(
        {"mu": _MU, "sigma": _SCALE},
        NormalLaw,
        kernels=(kernel.normal, kernel.normal_tail),
        score=kernel.normal_score,
        blurred=NormalLaw,
    ),
    "t": Family(
        {"mu": _MU, "sigma": _SCALE, "nu": _DEGREES},
        StudentLaw,
        kernels=(student_kernel.student, student_kernel.student_tail),
        blurred=NormalLaw,
    ),
    "bccg": Family(
        {"mu": _POSITIVE_MU, "sigma": _BOX_COX_SCALE, "nu": _POWER},
        BoxCoxLaw,
        kernels=(box_cox_kernel.box_cox_normal, box_cox_kernel.box_cox_normal_tail),
        blurred=_lognormal,
        support=_POSITIVE,
    ),
    "bct": Family(
        {"mu": _POSITIVE_MU, "sigma": _BOX_COX_SCALE, "nu": _POWER, "tau": _BOX_COX_DEGREES},
        BoxCoxLaw,
        kernels=(box_cox_kernel.box_cox_t, box_cox_kernel.box_cox_t_tail),
        blurred=_lognormal,
        support=_POSITIVE,
    ),
    "gamma": Family(
        {"mu": _POSITIVE_MU, "alpha": _precision(lambda centre, spread: (centre / spread) ** 2)},
        GammaLaw,
        kernels=(None, tail_kernels.gamma_tail),
        support=_POSITIVE,
    ),
    "beta": Family(
        {
            "mu": _location("logit"),
            "kappa": _precision(lambda centre, spread: centre * (1 - centre) / spread**2),
        },
        BetaLaw,
        kernels=(beta_kernels.beta, tail_kernels.beta_tail),
        support=(0.0, 1.0),
    ),
    "lognormal": Family(
        {"mu": _MU, "sigma": _RELATIVE_SCALE},
        LognormalLaw,
        support=_POSITIVE,
        located=np.log,
    ),
    "exponential": Family(
        {"mu": _POSITIVE_MU},
        lambda mu: SciPyLaw("expon", 0.0, exp(mu)),
        support=_POSITIVE,
    ),
    "weibull": Family(
        {"mu": _POSITIVE_MU, "alpha": Role(lambda centre, spread: centre / spread)},
        lambda mu, alpha: SciPyLaw(
            "weibull_min", 0.0, exp(mu) / special.gamma(1 + exp(-alpha)), exp(alpha)
        ),
        support=_POSITIVE,
    ),
    "wald": Family(
        {"mu": _POSITIVE_MU, "lam": _precision(lambda centre, spread: centre**3 / spread**2)},
        WaldLaw,
        kernels=(None, tail_kernels.wald_tail),
        support=_POSITIVE,
    ),
    "laplace": Family(
        {"mu": _MU, "b": _SCALE},
        lambda mu, b: LaplaceLaw(mu, exp(b)),
    ),
    "asymmetriclaplace": Family(
        {
            "mu": _MU,
            "b": Role(lambda centre, spread: 1 / spread),
            "kappa": Role(lambda *_: 1.0, "log", 1.0),
        },
        lambda mu, b, kappa: LaplaceLaw(mu, exp(-b), exp(kappa)),
    ),
    "exgaussian": Family(
        {"mu": _MU, "sigma": _SCALE, "nu": Role(lambda centre, spread: spread)},
        lambda mu, sigma, nu: ExGaussianLaw(mu, exp(sigma), exp(nu)),
        kernels=(tail_kernels.exgaussian, tail_kernels.exgaussian_tail),
    ),
    "poisson": Family(
        {"mu": _POSITIVE_MU},
        PoissonLaw,
        kernels=(count_kernels.poisson, count_kernels.poisson_tail),
        **_COUNTS,
    ),
    "negativebinomial": Family(
        {
            "mu": _POSITIVE_MU,
            "alpha": _precision(lambda centre, spread: 1 + (max(centre, 0) / spread) ** 2),
        },
        NegativeBinomialLaw,
        kernels=(count_kernels.negative_binomial, count_kernels.negative_binomial_tail),
        **_COUNTS,
    ),
    "beta_binomial": Family(
        {"mu": _location("logit"), "kappa": _precision(lambda *_: 10.0), "trials": _TRIALS},
        BetaBinomialLaw,
        kernels=(count_kernels.beta_binomial, count_kernels.beta_binomial_tail),
        **_COUNTS,
    ),
}
FAMILIES[INFLATED_BETA] = Family(
    FAMILIES["beta"].roles | {"zoi": _END, "coi": _END},
    InflatedBetaLaw,
    kernels=(beta_kernels.inflated_beta, beta_kernels.inflated_beta_tail),
    support=(-1.0, 2.0),
    recording=Recording(floor=0.0, ceiling=1.0),
)
