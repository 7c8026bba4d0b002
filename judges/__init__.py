"""Text in, score out."""

from judges.judge import FunctionJudge, Judge, Score
from judges.scoring import score_file
from judges.specs import get_judge

__all__ = ["FunctionJudge", "Judge", "Score", "get_judge", "score_file"]
