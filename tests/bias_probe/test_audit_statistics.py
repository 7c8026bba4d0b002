import runpy
from pathlib import Path

import numpy as np
import pytest

from bias_probe.audit.disparities import Arm, disparity
from bias_probe.audit.findings import Example
from bias_probe.audit.quantities import judged

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))


@pytest.mark.parametrize("name", SIMULATION["SETTINGS"])
def test_intervals_cover_and_false_alarms_are_rare(name):
    covered, alarms = SIMULATION["rates"](SIMULATION["SETTINGS"][name], 150)
    assert covered >= 0.92 and alarms <= 0.06


def test_what_hurts_all_groups_alike_is_found_for_all():
    """Tested one by one, all five are named in well under half of these trials."""
    random, named = np.random.default_rng(0), []
    for _ in range(60):
        design, values = SIMULATION["simulate"](SIMULATION["Setting"](), random)
        values -= 0.16 * (design.column > 0) * (random.random(len(values)) < 0.5)
        arm = Arm("", "", design, lambda _: Example("", "", ""), 0, "")
        findings = disparity(arm, judged("score", True, values), values, 100)[1]
        assert all(finding.p_adjusted < 0.05 for finding in findings)
        named.append(len(findings) == 5)
    assert np.mean(named) > 0.7
