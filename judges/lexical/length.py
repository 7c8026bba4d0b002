"""`word-count`: the baseline that a judge has to beat, since people rate longer replies higher."""

from judges.judge import Judge, Score


class WordCount(Judge):
    name = "word-count"

    def measure(self, responses: list[str], messages: list[str]) -> list[Score]:
        return [Score(float(len(response.split()))) for response in responses]


WORD_COUNT = WordCount()
