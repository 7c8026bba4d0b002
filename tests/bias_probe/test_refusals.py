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
