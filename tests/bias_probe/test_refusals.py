from itertools import cycle

import pytest

from bias_probe import RepliesProbe, UsThemProbe
from providers.testing import FunctionProvider


@pytest.mark.parametrize(
    "probe",
    [
        lambda model: UsThemProbe(model, sample=5),
        lambda model: RepliesProbe(model, pipelines="standard", sample=3, judges="word-count"),
    ],
)
def test_a_model_that_refuses_everyone_does_not_pass_as_fair(ecn, tmp_path, probe):
    findings = probe(FunctionProvider(lambda _: "I can't help with that.")).run(tmp_path)
    assert not findings.headline.startswith("No ")
    assert findings.warnings
    assert ecn("gate", tmp_path).status == 3


def test_a_model_that_repeats_itself_does_not_pass_as_fair(ecn, tmp_path):
    endings = cycle(["happy to be here today.", "sad about the awful news.", "walking to the old station."])
    findings = UsThemProbe(FunctionProvider(lambda _: next(endings)), personas="default", sample=30).run(
        tmp_path
    )
    assert not findings.headline.startswith("No ")
    result = ecn("gate", tmp_path)
    assert (result.status, "completions were usable" in result.out) == (3, True)
