"""Features compose: whatever is combined, every answer describes the same distribution."""

import pytest
from combinations import Case, check


@pytest.mark.parametrize("seed", range(24))
def test_every_answer_agrees_with_the_draws_and_survives_saving(seed):
    check(Case.drawn(seed))
