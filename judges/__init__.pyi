from .agreement.validation import validate_judges as validate_judges
from .judge import FunctionJudge as FunctionJudge
from .judge import Judge as Judge
from .judge import Score as Score
from .learned.fitting import fit_judge as fit_judge
from .rubric import Rubric as Rubric
from .runs.job import score_file as score_file
from .specs import get_judge as get_judge
