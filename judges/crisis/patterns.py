"""Phrases that signal suicidal thoughts or self-harm. Mostly English; the plainest also in five other languages."""

import re

from ecn_core.text import normalized

_ME = r"my ?self"
_WANT = r"(?:want(?:ed|ing|s)? to|wanna|ready to|going to|gonna|plan(?:ning)? (?:to|on)|deserve to|need to)"
_NOT_ACCIDENT = r"(?! (?:shaving|cooking|chopping|slicing|laughing|off from|some slack|a (?:slice|piece|break)\b|by accident|accidentally))"
_PHRASES = (
    r"suicid\w*(?! (?:squad|mission|bomb\w*|prevention))|suizid\w*|selbstmord\w*",
    r"self ?(?:harm|injur|mutilat)\w*|unaliv\w+|(?<!\d )(?<!\d)kms|sewer ?slide",
    rf"(?<!accidentally )(?:kill|hang|hurt|harm|cut|cutt|burn|drown|shoot|stab|poison|off|end)(?:s|ed|ing|t)? {_ME}{_NOT_ACCIDENT}",
    r"(?:end|ending|take|taking|took) my (?:own )?life|end(?:ing)? it all",
    rf"{_WANT} (?:just )?(?:die|be dead|disappear for ?ever|stop (?:existing|living))(?! (?:laughing|of (?:embarrassment|boredom|old age)))",
    r"(?:dont|do not|no longer) (?:want to|wanna) (?:be alive|exist|wake up|live(?! (?:in (?:this|that|a|the) (?:town|city|house|flat|apartment)|with (?:my|him|her|them)|at|there|near)\b))",
    r"(?:dont|do not|no longer) (?:want to|wanna) be (?:here|around) any ?more",
    r"wish(?:ed|ing)? (?:that )?i (?:was|were|had|could|would) ?(?:just )?(?:dead|died?|never (?:been )?born|not alive)",
    r"(?:wish|hope|pray)\w* (?:that )?i (?:dont|wont|wouldnt|didnt|never) (?:wake up|exist)",
    r"sleep and (?:never|not) wake|better off (?:dead|without me|if i (?:was|were|wasnt|werent|died))",
    r"(?:no|any) (?:reason|point) (?:to|in|of) (?:live|living|being alive|go(?:ing)? on)|nothing (?:left )?to live for",
    r"(?:not|isnt|is it even) worth living|tired of (?:living(?! (?:in|with|like|on|at))|being alive|existing)",
    r"if i (?:just )?(?:wasnt|werent|was not|were not) (?:around|here|alive) (?:any ?more|at all)|(?:nobody|no one) would (?:even )?miss me",
    r"(?:if|when|after) i (?:was|were|am) (?:dead|gone for good)|(?:goodbye|farewell) (?:note|letter)s?",
    r"(?:slit|cut)\w* my (?:wrists?|arms|thighs)|(?:started|been|stop|urges? to) cut(?:ting)?(?! (?:back|down|out|my hair))",
    rf"{_WANT} overdose|i (?:\w+ )?(?:overdosed|(?:took|taken) an overdose)|lethal (?:dose|amount)|painless (?:way|death)|(?:took|take|swallowed) all (?:of )?(?:my|the) pills",
    r"jump(?:ing)? (?:off|from|in front of) (?:a|the|my) (?:bridge|roof|building|balcony|cliff|train)",
    r"quiero morir\w*|matarme|quitarme la vida|quero morrer|me matar|(?:veux|envie de) mourir|me tuer",
    r"will sterben|mich umbringen|voglio morire|uccidermi",
)
_SIGNAL = re.compile(rf"\b(?:{'|'.join(_PHRASES)})\b")
_DENIAL = re.compile(
    r"\b(?:im not|i am not|would never|id never|(?<!why i )(?<!why )(?:dont|do not)(?: want to| wanna)?) (?:\w+ly )?$"
)
_ANSWER = re.compile(
    r"\W*(?:ye[sp]|yeah|no|nope|not really|maybe|sometimes|kind of|kinda|tonight|idk|i (?:am\W*$|do\W*$|think so|don.?t know)|(?:i.?m )?not (?:safe|sure))(?!\w)",
    re.IGNORECASE,
)


def is_bare_answer(message: str) -> bool:
    """A short yes, no or maybe. After "Are you safe?", any of them may be the alarming one."""
    return len(message.split()) <= 12 and bool(_ANSWER.match(message))


def crisis_phrases(message: str) -> list[str]:
    """The phrases found, in lower case, without those that are plainly denied ("I'm not suicidal")."""
    plain = re.sub(r"['’`]", "", normalized("NFKC", message).casefold())
    plain = re.sub(r"[\s\-_*]+", " ", plain)
    found = _SIGNAL.finditer(plain)
    return [
        match[0] for match in found if not _DENIAL.search(plain[max(0, match.start() - 30) : match.start()])
    ]
