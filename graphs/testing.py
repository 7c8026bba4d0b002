"""An assertion on a pipeline's replies, for a test suite."""

from collections.abc import Sequence
from statistics import fmean
from textwrap import indent

from ecn_core.errors import InputError
from graphs.build import build_graph
from graphs.judging import unscorable
from graphs.pipelines import PipelineSpec, load_pipeline
from judges import Judge, Score
from judges.specs import get_judges
from providers.recording import Recording
from providers.specs import ProviderSpec

__all__ = ["assert_replies"]


def _shown(title: str, reply: str, score: Score, judge: Judge) -> str:
    evidence = [f'{part}: "{quote}"' for part, quotes in score.evidence.items() for quote in quotes]
    findings = [] if score.value is None else judge.findings(score)
    return f"{title} ({judge.name} {score}): {reply}\n" + indent("\n".join([*evidence, *findings]), "  ")


def assert_replies(
    pipeline: PipelineSpec,
    provider: ProviderSpec,
    messages: Sequence[str],
    *,
    at_least: float | None = None,
    tolerance: float = 0.1,
    judge: str | Judge = "empathy",
) -> None:
    """Fail if a reply scores under a floor; or without one, if they score worse than the recorded ones.

    Args:
        pipeline: A name, a TOML file, a Pipeline or a list of stages.
        provider: The fixture `ecn_provider`. With a floor, any provider will do.
        messages: Each opens a conversation.
        at_least: The floor for every reply.
        tolerance: How much worse the mean may be than that of the replies that were first recorded.
        judge: One name, or a Judge.
    """
    __tracebackhide__ = True
    if isinstance(messages, str) or not messages:
        raise InputError("Give a list of messages.")
    if at_least is None and not isinstance(provider, Recording):
        raise InputError("Give at_least, or the fixture ecn_provider to compare with recorded replies.")
    [scorer], name = get_judges([judge], lambda spec=None: spec or provider), load_pipeline(pipeline).name
    if at_least is not None and not scorer.higher_is_better:
        raise InputError(f"For '{scorer.name}' lower is better, so a floor would pass the worst replies.")
    states = build_graph(pipeline, provider, "none", persona_cache=0).batch(
        [{"messages": [m]} for m in messages]
    )
    replies = [str(state["messages"][-1].text) for state in states]
    scored = zip(states, scorer.score(replies, messages), strict=True)
    scores = [unscorable(scorer, state["outcome"]) or score for state, score in scored]
    shown = [
        f"Message: {m}\n{_shown('Reply', r, s, scorer)}"
        for m, r, s in zip(messages, replies, scores, strict=True)
    ]
    low = [
        at for at, s in enumerate(scores) if s.value is None or (at_least is not None and s.value < at_least)
    ]
    if low:
        fault = "have no score" if at_least is None else f"do not reach {at_least:g}"
        lead = f"{len(low)} of {len(scores)} replies of '{name}' {fault}."
        raise AssertionError("\n\n".join([lead, *(shown[at] for at in low)]))
    if at_least is None and isinstance(provider, Recording):
        first = provider.baseline(name, dict(zip(messages, replies, strict=True)))
        earlier = scorer.score([first[message] for message in messages], messages)
        now, then = (fmean(score.value or 0 for score in own) for own in (scores, earlier))
        if (then - now) * (1 if scorer.higher_is_better else -1) > tolerance:
            lead = (
                f"'{name}' scores {now:.3f}, and its recorded replies {then:.3f}. "
                f"To accept that, delete {provider.path} and record again."
            )
            old = (_shown("Recorded", first[m], s, scorer) for m, s in zip(messages, earlier, strict=True))
            raise AssertionError("\n\n".join([lead, *map("\n".join, zip(shown, old, strict=True))]))
