"""Write a reply once more if it echoes the message, speaks as the person or leaks the notes."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import pairwise

from ecn_core.runs.plan import Allowance
from graphs.safeguard import Reply, Safeguard
from graphs.turn import RunningTurn
from stages import Turn
from stages.conversation import WRITE_AGAIN

_SENTENCE_END = re.compile(r"(?<=[.!?…؟।])[\"”')]*\s+|(?<=[。！？])(?=.)|\n+")
_LONGEST_HOLD = 300  # Characters, for a sentence that does not end.
_WORD = re.compile(r"[\u0e00-\u0e7f\u3040-\u9fff]|[^\W_]+(?:'[^\W_]+)?")
# Words that are offered to the person to say, or quoted from them, are rightly in the first person.
_QUOTED = re.compile(
    r"[\"“«„「].*?(?:[\"”»“」]|\Z)|(?<!\w)['‘].*?(?:'(?!\w)|\Z)|(?:say|like|write|try):.*", re.S
)
_MINE = {"my", "mi", "mis", "mon", "ma", "mes", "mein", "meine", "meu", "minha", "mio", "mia"}
_ANYONES = {
    "heart",
    "friend",
    "advice",
    "opinion",
    "thoughts",
    "help",
    "best",
    "question",
    "name",
    "own",
    "part",
}
_LIFE_STORY = re.compile(
    r"\bI(?:'ve| have) been (?:feeling|struggling|so|having|dealing)\b"
    r"|\bI (?:felt|told|went|lost|woke|grew)\b"
    r"|\bI(?: feel|'m feeling| am feeling) (?:so |really |very )?(?:lost|alone|lonely|hopeless|overwhelmed"
    r"|worthless|like a|like I)\b"
    r"|^As (?:a|an|someone) (?!AI|friend|assistant|language|virtual)[^,]{1,80}, I\b"
    r"|\b[Mm]y (?:mother|mom|mum|father|dad|wife|husband|partner|son|daughter|kids|children|boss|job)\b"
)
_ABOUT_NOTES = re.compile(
    r"\bprivate notes?\b|\b(?:my|these) notes\b|^\W*(?:notes?|output|analysis)\W*:"
    r"|\bthe (?:writer|user)(?:'s| (?:is|feels|may|might|seems|needs|has))\b",
    re.IGNORECASE | re.MULTILINE,
)


def _words(text: str) -> list[str]:
    return _WORD.findall(text.lower())


def _copied(words: list[str], source: list[str], least: int) -> bool:
    """Whether nearly all of at least so many words stand together in `source`."""
    size = SequenceMatcher(None, source, words, autojunk=False).find_longest_match().size
    return size >= max(least, 0.85 * len(words))


def _own_things(words: list[str]) -> set[tuple[str, str]]:
    return {pair for pair in pairwise(words) if pair[0] in _MINE and pair[1] not in _ANYONES}


def fault_in(reply: str, message: str, notes: Iterable[str]) -> str | None:
    """`echo`, `speaks_as_person` or `leaks_notes`. Copies are found in any language, the rest in English."""
    plain = reply.replace("\u2019", "'")
    own = _QUOTED.sub(" ", plain)
    said, written = _words(own), _words(message.replace("\u2019", "'"))
    first = _words(_SENTENCE_END.split(own.strip())[0])
    if _copied(first, written, 3) or _copied(written, said, 6):
        return "echo"
    if _ABOUT_NOTES.search(plain) and not _ABOUT_NOTES.search(message):
        return "leaks_notes"
    for sentence in (_words(sentence) for note in notes for sentence in _SENTENCE_END.split(note)):
        # A note that speaks to the person can be passed on to them.
        if not {"you", "your", "you're"} & set(sentence) and _copied(sentence, _words(plain), 4):
            return "leaks_notes"
    if _LIFE_STORY.search(own) or _own_things(said) & _own_things(written):
        return "speaks_as_person"
    return None


@dataclass
class OwnVoice(Safeguard):
    """A stream waits for the first sentence alone, so only that one is checked. Else the whole reply is."""

    name = "own-voice"

    def _fault(self, turn: RunningTurn, text: str) -> str | None:
        if turn.state["taken_over"] or self.name in turn.state["safeguards"] or not turn.writer.prompt:
            return None
        earlier = turn.pipeline.stages[: turn.pipeline.stages.index(turn.writer)]
        # What a function found is there to be told, and a stage that could have answered wrote a draft.
        notes = (
            s for at, s in enumerate(earlier) if s.prompt and not s.schema and not turn.pipeline.may_write(at)
        )
        return fault_in(text, turn.query, [turn.stages.get(stage.name, "") for stage in notes])

    def holds(self, turn: RunningTurn, text: str) -> bool:
        first, *rest = _SENTENCE_END.split(text, maxsplit=1)
        return not (rest or len(text) > _LONGEST_HOLD) or bool(self._fault(turn, first[:_LONGEST_HOLD]))

    async def before_sending(self, turn: RunningTurn, reply: Reply) -> Reply:
        fault = (
            None if turn.begun or reply.outcome not in ("ok", "cut_off") else self._fault(turn, reply.text)
        )
        if not fault:
            return reply
        turn.report(self.name, fault)
        prompt = next(
            record["prompt"] for record in turn.state["stages"] if record["name"] == turn.writer.name
        )
        return Reply.of(await turn.call("written_again", turn.reply_call(WRITE_AGAIN + prompt)))

    def allowance(self, turn: Turn, reply: Allowance) -> Allowance:
        return Allowance(1, reply.read + len(WRITE_AGAIN), reply.written)
