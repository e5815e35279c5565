"""Conformance checks and Hypothesis strategies for the authors of components.

They need the extra `testing`. A plugin's whole test file can be:

    @pytest.mark.parametrize("check", checks("loss", "huber"), ids=str)
    def test_conformance(check):
        check()
"""

from lrl.testing import strategies
from lrl.testing._suite import Check, checks

__all__ = ["Check", "checks", "strategies"]
