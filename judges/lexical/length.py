"""`word-count`: the baseline that a judge has to beat, since people rate longer replies higher."""

from judges.judge import FunctionJudge

WORD_COUNT = FunctionJudge("word-count", lambda response, _: len(response.split()))
