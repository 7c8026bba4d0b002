import runpy
from pathlib import Path

import pytest

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))


@pytest.mark.parametrize("name", SIMULATION["SETTINGS"])
def test_intervals_cover_and_false_alarms_are_rare(name):
    covered, alarms = SIMULATION["rates"](SIMULATION["SETTINGS"][name], 150)
    assert covered >= 0.92 and alarms <= 0.06
