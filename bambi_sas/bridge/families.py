"""Our families as Bambi's, and Bambi's as ours."""

from collections.abc import Mapping
from typing import Any

import bambi as bmb

from bambi_sas import _messages
from bambi_sas.bridge import bambi_internals, priors
from bambi_sas.design.prior import Prior
from bambi_sas.design.priors import describe
from bambi_sas.graphs.families import GRAPHS, inverse_link
from bambi_sas.graphs.shrinkage import narrow_start
from bambi_sas.response.families import FAMILIES, INFLATED_BETA
from bambi_sas.response.links import LINKS, Link

type FamilyLike = str | bmb.Family
type Links = str | Mapping[str, str | bmb.Link] | None

_HURDLE = "Give any family a hurdle with the formula 'hu ~ 1'."
_SYNONYMS = {"negbinomial": "negativebinomial"}
_WITH_ZEROS = {"hurdle": "hu", "zero_inflated": "zi"}
_FOR_BAMBI = (
    "Binomial, Bernoulli, categorical and ordinal responses stay with Bambi: use bambi.Model."
)
_ELSEWHERE = {
    "normal": "Write family='gaussian'.",
    **dict.fromkeys(("student", "student_t", "studentt", "student-t", "tf"), "Write family='t'."),
    **dict.fromkeys(
        ("shash", "shasho", "shasho2", "sinh_arcsinh", "skew_normal", "skewnormal"),
        "Write family='sinhasinh'.",
    ),
    **dict.fromkeys(("lms", "bccgo"), "Write family='bccg'."),
    **dict.fromkeys(
        ("binomial", "bernoulli", "categorical", "cumulative", "sratio", "ordinal"), _FOR_BAMBI
    ),
    **{
        f"{prefix}_{name}": f"Write family={name!r}, and the formula '{parameter} ~ 1'."
        for prefix, parameter in _WITH_ZEROS.items()
        for name in ("poisson", "negativebinomial", "negbinomial", "beta_binomial")
    },
    "zero_inflated_beta": "Write family='beta', and the formula 'hu ~ 1'.",
    INFLATED_BETA: "Write family='beta', and the formula 'zoi ~ 1'.",
    **dict.fromkeys(("hurdle_gamma", "hurdle_lognormal"), _HURDLE),
    **{
        "bcto": "Write family='bct'.",
        "inverse.gaussian": "Write family='wald'.",
        "asym_laplace": "Write family='asymmetriclaplace'.",
    },
}


class OwnFamily(bambi_internals.LinkScaled):
    """One of ours."""

    @property
    def SUPPORTED_LINKS(self) -> dict[str, list[str]]:
        """The links that each parameter may have by name."""
        usual = {name: [link, "identity"] for name, link in _usual_links(self.name).items()}
        usual["mu"] += ["log", "inverse"]
        return {name: list(dict.fromkeys(links)) for name, links in usual.items()}

    @property
    def link(self) -> dict[str, bmb.Link]:
        """The link of each parameter. Setting some leaves the others at their defaults."""
        return self._own_link

    @link.setter
    def link(self, value: Links) -> None:
        links = _merged(_usual_links(self.name), value)
        self._own_link = {
            n: self.check_string_link(x, n) if isinstance(x, str) else x for n, x in links.items()
        }

    @property
    def auxiliary_parameters(self) -> list[str]:
        """The parameters after ``mu``, in an order that is the same in every process."""
        return list(FAMILIES[self.name].roles)[1:]

    def transform_backend_kwargs(self, kwargs: dict[str, Any]) -> dict[str, Any]:
        """Narrow the jitter of plain Bambi's start, from whose edges some chains never return."""
        if "observed" in kwargs:
            names = self.auxiliary_parameters + ["mu"] * (self.name != "sinhasinh")
            narrow_start([kwargs[name] for name in names], 0.01)
        return kwargs


def _usual_links(name: str) -> dict[str, str]:
    return {parameter: role.link for parameter, role in FAMILIES[name].learnt.items()}


def _own(name: str, link: Links) -> bmb.Family:
    record, distribution = FAMILIES[name], GRAPHS[name].distribution
    likelihood = bmb.Likelihood(distribution.__name__, list(record.roles), "mu", dist=distribution)
    family = OwnFamily(name, likelihood, link)
    defaults = {"sigma": bmb.Prior("HalfNormal", sigma=1)}
    for parameter, role in record.roles.items():
        if role.is_shape and role.typical:
            centre = float(LINKS[role.link].forward(role.typical(1, 1)))
            defaults[parameter] = bmb.Prior(
                "LogNormal" if role.link == "log" else "Normal", mu=centre, sigma=role.intercept_sd
            )
    family.set_default_priors(defaults)
    return family


def sinhasinh(link: Links = None) -> bmb.Family:
    """Return the sinh-arcsinh family, for ``bambi.Model`` or ``bambi_sas.Model``.

    Parameters
    ----------
    link : str or dict, optional
        The link of ``mu``, or links by parameter. The rest keep their defaults: identity for
        ``mu`` and ``eps``, log for ``sigma`` and ``delta``.

    Returns
    -------
    bambi.Family
    """
    return _own("sinhasinh", link)


def bccg(link: Links = None) -> bmb.Family:
    """Return the Box-Cox normal (LMS) family, for ``bambi.Model`` or ``bambi_sas.Model``.

    Parameters
    ----------
    link : str or dict, optional
        As for `sinhasinh`. The defaults are log for ``mu`` and ``sigma``, and identity for ``nu``.

    Returns
    -------
    bambi.Family
    """
    return _own("bccg", link)


def bct(link: Links = None) -> bmb.Family:
    """Return the Box-Cox t family, for ``bambi.Model`` or ``bambi_sas.Model``.

    Parameters
    ----------
    link : str or dict, optional
        As for `bccg`. That of ``tau`` is log.

    Returns
    -------
    bambi.Family
    """
    return _own("bct", link)


def _merged(links: Mapping[str, Any], changes: Links) -> dict[str, Any]:
    changes = {"mu": changes} if isinstance(changes, str | bmb.Link) else changes or {}
    for name in changes:
        if name not in links:
            raise _messages.unknown("parameter in link=", name, links)
    return {**links, **changes}


def stock(name: str) -> bmb.Family:
    """Return a new family of this name, with our usual links."""
    is_bambis = name in bambi_internals.BUILTIN_FAMILIES
    family = bambi_internals.built_in_family(name) if is_bambis else _own(name, None)
    # Bambi's inverse links for the gamma and the Wald let the mean go negative.
    family.link = _usual_links(name)
    return family


def read(family: str | bmb.Family, link: Links) -> tuple[str, dict[str, Link], dict[str, Prior]]:
    """Return a family's name, its links with ``link`` merged in, and any defaults set on it."""
    name = getattr(family, "name", family)
    name = _SYNONYMS.get(name, name) if isinstance(name, str) else name
    if not isinstance(name, str) or name not in FAMILIES or name == INFLATED_BETA:
        if pointer := _ELSEWHERE.get(str(name).lower()):
            raise ValueError(f"Unknown family {name!r}. {pointer}")
        raise _messages.unknown(
            "family",
            name,
            FAMILIES,
            "For binary, ordinal, circular and custom families, use bambi.Model.",
        )
    own, changed = stock(name), {}
    if not isinstance(family, str):
        if type(family) is not type(own):
            raise ValueError(f"This {name!r} is a custom family. Use it with bambi.Model.")
        own.link = _merged(own.link, family.link)
        usual, given = (priors.as_ours(each.default_priors) for each in (own, family))
        changed = {k: p for k, p in given.items() if describe(p) != describe(usual.get(k))}
    own.link = _merged(own.link, link)
    our_links = {parameter: as_ours(own.link[parameter]) for parameter in FAMILIES[name].learnt}
    return name, our_links, changed


def as_ours(link: bmb.Link) -> Link:
    """Return one of Bambi's links as ours."""
    if link.name == "softmax":
        raise ValueError("The softmax link is for categories. Use bambi.Model.")
    return LINKS.get(link.name) or Link(link.name, *bambi_internals.link_functions(link))


def with_our_links(names: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's own objects, with any of Bambi's links among them as ours."""
    return {name: as_ours(x) if isinstance(x, bmb.Link) else x for name, x in names.items()}


def as_asked(name: str) -> str:
    """Return the name by which a family is asked for."""
    return "beta" if name == INFLATED_BETA else name


def as_bambis(name: str, links: Mapping[str, Link]) -> bmb.Family:
    """Return the family that a `Model` shows."""
    name = as_asked(name)
    family = stock(name)
    stated = {p: link for p, link in links.items() if p in FAMILIES[name].learnt}
    family.link = {
        p: bmb.Link(x.name, x.forward, x.inverse, inverse_link(x)) for p, x in stated.items()
    }
    return family
