"""Text in, score out; and how well the scores agree with people."""

from typing import TYPE_CHECKING

from ecn_core.lazy import lazy_exports
from judges.judge import FunctionJudge, Judge, Score
from judges.specs import get_judge

if TYPE_CHECKING:
    from judges.agreement.validation import validate_judges
    from judges.learned.fitting import fit_judge
    from judges.rubric import Rubric
    from judges.runs.job import score_file

__all__ = [
    "FunctionJudge",
    "Judge",
    "Rubric",
    "Score",
    "fit_judge",
    "get_judge",
    "score_file",
    "validate_judges",
]

__getattr__ = lazy_exports(
    __name__,
    Rubric="judges.rubric",
    fit_judge="judges.learned.fitting",
    score_file="judges.runs.job",
    validate_judges="judges.agreement.validation",
)
