"""A design as a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bambi_sas.design import information, training
from bambi_sas.design.design import Design
from bambi_sas.design.groups import Group
from bambi_sas.design.training import Training
from bambi_sas.graphs import likelihood, priors
from bambi_sas.graphs.families import GRAPHS, inverse_link
from bambi_sas.posterior.posterior import ROW

type Graph = pm.Model


def build(design: Design, rows: Training) -> pm.Model:
    """Return the model. As in Bambi, its intercepts are at the means of the centred terms."""
    columns, observed = training.columns_of(design, rows.frame), rows.observed
    known = information.of_terms(design, columns, observed)
    coords = {dim: labels for own in design.variables.values() for dim, labels in own.items()}
    with pm.Model(coords={ROW: np.arange(len(observed))} | coords) as model:
        blocks = design.all_blocks
        values = {label: x for block in blocks for label, x in priors.build(block, known).items()}
        parameters = []
        for name in design.roles:
            if constant := design.constants.get(name):
                parameters.append(
                    pt.as_tensor(values.get(constant.label, constant.prior)).astype("float64")
                )
                continue
            eta: Any = pt.zeros(len(observed))
            for term in design.terms_of(name):
                x, b = columns[term], pt.as_tensor(values.get(term.label, term.fixed)).ravel()
                b = b if term.is_linear else term.coefficients(b)
                if isinstance(term, Group):
                    eta += (x.values * b[x.index]).sum(axis=1)
                else:
                    eta += pt.dot(term.centred(x.dense()), b)
            natural = inverse_link(design.link(name))(eta)
            parameters.append(pm.Deterministic(design.labels[name], natural, dims=ROW))
        if design.response.adds_sigma:
            parameters[1] = pt.sqrt(parameters[1] ** 2 + parameters.pop() ** 2)
        _observe(design, rows, parameters)
        for index, (names, function) in enumerate(design.options.potentials or ()):
            pm.Potential(
                f"pot_{index}",
                function(*(model[n] for n in ([names] if isinstance(names, str) else names))),
            )
    return model


def _observe(design: Design, rows: Training, parameters: list[Any]) -> None:
    response, family = design.response, design.response.family
    observed, label = rows.observed, design.labels[""]
    is_plain = observed.is_exact.all() and np.isinf([observed.floor, observed.ceiling]).all()
    is_own = response.weights or response.has_hurdle or response.folds or design.serial
    if is_plain and not (is_own or GRAPHS[family].log_density):
        GRAPHS[family].distribution(
            label, **likelihood.keywords(family, parameters), observed=observed.lower, dims=ROW
        )
    else:

        def logp(_: Any, *values: Any) -> Any:
            if design.serial:
                raise ValueError(
                    f"{design.serial.name} has no PyMC likelihood. Fit it with the default "
                    "inference_method."
                )
            return likelihood.log_prob(response, observed, list(values))

        finite = np.nan_to_num(observed.modelled, posinf=0, neginf=0)
        pm.CustomDist(label, *parameters, logp=logp, observed=finite, dims=ROW)
