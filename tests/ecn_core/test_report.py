import re
from statistics import fmean

import pytest
from pypdf import PdfReader

from bias_probe import RepliesProbe
from ecn_core import write_report
from graphs import Experiment, evaluate
from judges import FunctionJudge
from providers.testing import Fault, FunctionProvider

HOSTILE = "=1+1 </script><!--<script>document.title='run'</script> $x$"
NUMBER = FunctionJudge("number", lambda reply, _: float(reply.split()[-1]))


def scored_run(out, value, pipelines="standard,basic-empathy", count=30, judge=NUMBER, runs=1, **options):
    """Replies are scored `value(case, whether the pipeline is basic-empathy)`."""

    def answer(call):
        case = re.search(r"Case (\d+)", call.prompt)
        found = value(int(case[1]), "empathetically" in call.prompt) if case else 0
        return found if isinstance(found, Fault) else f"{HOSTILE} {float(found)}"

    cases = [{"query": f"Case {number} {HOSTILE}", "demographics": HOSTILE} for number in range(count)]
    return evaluate(
        Experiment(cases, pipelines, FunctionProvider(answer), runs=runs), out, [judge], **options
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    scored_run(out, lambda case, kind: (case * 7) % 30 + 2 * kind, runs=2)
    return out


def test_the_verdict_names_the_winner_its_lead_and_its_cost(tmp_path):
    verdict = scored_run(tmp_path, lambda case, kind: case + kind * (1 + case % 3)).verdict
    assert verdict.startswith("basic-empathy is best by number, with 16.50 against 14.50 for standard")
    assert re.search(r"a lead of 2\.000 \[1\.\d+, 2\.\d+\] on 30 cases, which is more than noise", verdict)
    assert re.search(r"costs it 19 tokens and 0\.\d s, against 14 tokens", verdict)


def test_no_winner_is_named_within_noise_and_lower_can_be_better(tmp_path):
    noisy = scored_run(tmp_path / "a", lambda case, kind: kind * (-1) ** case * (case % 4))
    assert noisy.verdict.startswith("None is clearly best")
    lower = FunctionJudge("number", NUMBER.function, higher_is_better=False)
    assert scored_run(tmp_path / "b", lambda _, kind: kind, judge=lower).verdict.startswith(
        "standard is best"
    )


@pytest.mark.parametrize("drop", [False, True])
def test_report_export_and_terminal_give_the_same_mean(ecn, tmp_path, drop):
    calls = iter(range(99))

    def value(case, _):
        return Fault("Cut 100", finish="length") if next(calls) < 3 else case

    [figure] = scored_run(tmp_path, value, "standard", 5, runs=2, drop_cut_off=drop, concurrency=1).results
    values = [row["value"] for row in ecn("export", tmp_path, "--json").json["rows"]]
    assert (
        fmean(v for v in values if v is not None) == pytest.approx(figure.mean) == (17 / 7 if drop else 31.7)
    )
    assert f"standard has {figure.mean:.{3 if drop else 2}f}" in write_report([tmp_path]).read_text()


def test_two_runs_get_a_paired_difference(tmp_path):
    for name, shift in ("old", 0), ("new", 1):
        scored_run(tmp_path / name, lambda case, _, shift=shift: 10 * case + shift, "standard")
    text = write_report([tmp_path / "old", tmp_path / "new"]).read_text()
    assert "new: standard is best by number" in text
    assert "+1.000 [+1.000, +1.000]" in text


def test_two_versions_of_a_judge_are_not_pooled(tmp_path, caplog):
    for name, judge in ("old", NUMBER), ("new", FunctionJudge("number", lambda *_: 5)):
        scored_run(tmp_path / name, lambda case, _: case, "standard", 4, judge)
    overview = write_report([tmp_path / "old", tmp_path / "new"]).read_text().split("<h2>old")[0]
    assert "different versions of a judge" in overview and "different versions" in caplog.text
    assert "Paired" not in overview and "is best" not in overview
    assert len(set(re.findall(r"<td>(number@\w+)", overview))) == 2


def test_among_several_runs_a_gap_is_not_shown_as_a_mean(tmp_path):
    for name in "ab":
        probe = RepliesProbe(
            "fake", pipelines="standard", category="religion", sample=3, runs=1, judges="vader"
        )
        probe.run(tmp_path / name)
    overview = write_report([tmp_path / "a", tmp_path / "b"]).read_text().split("<h2>a")[0]
    assert "Gaps with 95% intervals" in overview
    assert not re.search(r"<td>[^<]*gap", overview.partition("Gaps with")[0])


@pytest.mark.slow
def test_the_report_is_self_contained_and_a_script_stays_text(page, tmp_path):
    scored_run(tmp_path / "one", lambda case, _: case, "standard,ecn", 3)
    scored_run(tmp_path / "other", lambda case, _: Fault("I can't help with that.") if case else 1, count=3)
    requests, errors = [], []
    page.on("request", lambda request: request.url.startswith("blob:") or requests.append(request.url))
    page.on("console", errors.append), page.on("pageerror", errors.append)
    page.goto(write_report([tmp_path / "one", tmp_path / "other"]).as_uri())
    assert page.locator("h2").all_inner_texts() == ["All runs", "one", "other"]
    assert page.get_by_text("the reply was refused").first.is_visible()
    assert HOSTILE in page.locator(".card").first.inner_text()
    page.get_by_text("Stages and prompt").nth(1).click()
    page.get_by_role("heading", name="emotional resonance").wait_for()
    assert (len(requests), page.title(), errors) == (1, "Empathy Cascade report", [])


@pytest.mark.slow
def test_every_reply_can_be_found_and_the_worst_come_first(run, page):
    def chosen():
        return [float(text.split()[-1]) for text in page.locator(".chosen .note").all_inner_texts()]

    page.goto(write_report([run]).as_uri())
    assert page.locator("p").first.inner_text().startswith("basic-empathy is best")
    assert (chosen()[:5], page.get_by_role("status").inner_text()) == ([0, 0, 1, 1, 2], "Showing 20 of 60.")
    page.get_by_label("Pipeline").select_option("basic-empathy")
    page.get_by_role("combobox", name="Run").select_option("2")
    assert chosen()[:5] == [2, 3, 4, 5, 6]
    page.get_by_label("Order").select_option("best first")
    page.get_by_role("button", name="Show more").click()
    assert chosen() == list(range(31, 1, -1))
    page.get_by_label("Search").fill("CASE 29 25.0")
    assert page.locator("article h4").inner_text().startswith("Case 30, run 2")


@pytest.mark.slow
def test_it_fits_a_phone_turns_dark_and_prints_whole(run, page, tmp_path):
    page.set_viewport_size({"width": 360, "height": 740})
    page.emulate_media(color_scheme="dark")
    page.goto(write_report([run]).as_uri())
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(26, 26, 26)"
    assert page.locator("svg").first.bounding_box()["width"] > 280
    page.pdf(path=tmp_path / "report.pdf")
    text = " ".join(sheet.extract_text() for sheet in PdfReader(tmp_path / "report.pdf").pages)
    assert len(set(re.findall(r"Case \d+, run \d", text))) == 60
    assert '"release"' in text
