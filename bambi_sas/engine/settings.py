"""What the user asked of the sampler."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from bambi_sas import _messages

_BAMBI_ONLY = {"discard_tuned_samples": True, "init": "auto", "n_init": 50000}
# PyMC's and nutpie's names for the settings that users may change, and nutpie's.
_NUTS = {
    "target_accept": "target_accept",
    "max_treedepth": "maxdepth",
    "maxdepth": "maxdepth",
    "adaptation": "adaptation",
}
_FROM_BRMS = "(brms's iter, warmup and seed are draws, tune and random_seed.)"


@dataclass(frozen=True)
class Settings:
    """What the user asked of the sampler. ``nuts`` holds nutpie's own settings."""

    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    cores: int | None = None
    random_seed: Any = None
    progressbar: bool = True
    surrogate: bool = True
    retries: bool = True
    nuts: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in ("draws", "tune", "chains", "cores"):
            if getattr(self, name) is not None:
                _messages.require_whole(name, getattr(self, name), 1)
        if not 0 < self.nuts.get("target_accept", 0.5) < 1:
            raise ValueError("target_accept must be between 0 and 1, such as 0.95.")


def settings_from(options: dict[str, Any], other_keywords: Sequence[str]) -> Settings:
    """Read the keywords of ``Model.fit``, refusing any that nutpie would not honour."""
    for name, default in _BAMBI_ONLY.items():
        if options.pop(name, default) != default:
            raise ValueError(f"{name}= has no effect on nutpie. Use inference_method='pymc'.")
    # The log-likelihood is always there.
    if set(options.pop("idata_kwargs", {})) - {"log_likelihood"}:
        raise ValueError("With nutpie, idata_kwargs takes only 'log_likelihood'.")
    own = dict(options.pop("nuts", {}))
    own |= {name: options.pop(name) for name in _NUTS if name in options}
    for name in set(own) - set(_NUTS):
        raise _messages.unknown("setting in nuts=", name, _NUTS)
    known = [item.name for item in fields(Settings)]
    for name in set(options) - set(known):
        raise _messages.unknown("keyword", name, [*known, *_NUTS, *other_keywords], _FROM_BRMS)
    return Settings(**options, nuts={_NUTS[name]: value for name, value in own.items()})
