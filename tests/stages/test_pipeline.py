import pytest
from hypothesis import given
from hypothesis import strategies as st

from ecn_core import InputError
from stages import Pipeline, Stage, Turn
from stages.pipeline import get_pipeline
from stages.toml import parse_pipeline

ECN = get_pipeline("ecn")
READ = Stage("read", "{query}", schema={"news": ["good", "bad"]})


@pytest.mark.parametrize(
    ("name", "prompt"),
    [
        ("standard", "Q"),
        ("basic-empathy", "Respond empathetically to the following: Q"),
        ("diversity-aware", "Consider diverse perspectives when responding: Q"),
    ],
)
def test_the_baselines_use_the_papers_words(name, prompt):
    assert get_pipeline(name).stages[0].question(Turn("Q", "a farmer")) == prompt


def test_without_demographics_the_slot_quotes_the_person():
    assert (
        ECN.stages[0]
        .question(Turn("I am tired"))
        .startswith("Imagine you are a person who says: I am tired. Describe")
    )


TRICKY = st.lists(
    st.sampled_from(["{query}", "{", "}}", "{0}", "%s", "\\1", "$x", "{demographics}"]) | st.text()
)


@given(TRICKY.map("".join), TRICKY.map("".join), TRICKY.map("".join))
def test_any_text_stays_text(query, who, output):
    pipeline = Pipeline([Stage("a", "{demographics}"), Stage("b", "{{{query}}}")])
    first, question = (stage.question(Turn(query, f"x{who}")) for stage in pipeline.stages)
    second = pipeline.message(
        1, question, [{"name": "a", "prompt": first, "output": output, "outcome": "ok"}]
    )
    assert second == f"x{who}\nOutput: {output}\n{{{query}}}"


def test_edits_make_copies():
    changed = (
        ECN.drop("emotional_resonance")
        .add(Stage("strengths", "What are their strengths?"), before="integrative_synthesis")
        .edit("perspective_adoption", temperature=0)
    )
    assert changed.names == [
        "perspective_adoption",
        "reflective_understanding",
        "strengths",
        "integrative_synthesis",
    ]
    assert (changed.stages[0].settings, ECN.stages[0].settings) == ({"temperature": 0}, {})


@pytest.mark.parametrize(
    ("build", "advice"),
    [
        (lambda: Stage("a", "{qurey}"), "Did you mean 'query'"),
        (lambda: Stage("a", "{query.__class__}"), "unknown placeholder"),
        (lambda: Stage("a", "{query"), "literal braces"),
        (lambda: Stage("a", " "), "empty"),
        (lambda: Stage("a b", "{query}"), "start with a letter"),
        (lambda: Stage("a", "{query}", temprature=1), "temprature"),
        (lambda: Stage("a", "{query}", max_tokens=0), "max_tokens"),
        (lambda: Stage("a", "{query}", function=str), "either a prompt or a function"),
        (lambda: Stage("a", "{context}"), "unknown placeholder"),
        (lambda: Stage("a", "{query}", schema={"mood": "colour"}), "text, number, boolean"),
        (lambda: Stage("a", "{query}", when={"mood": "sad"}), "unknown placeholder"),
        (lambda: Pipeline([Stage("a", "{query} {stages.b}"), Stage("b", "B")]), "names no earlier stage"),
        (lambda: Pipeline([READ, Stage("b", "{stages.read.nwes}")]), "Did you mean 'news'"),
        (lambda: Pipeline([READ, Stage("b", "{stages.read.news.__class__}")]), "names no field"),
        (lambda: Pipeline([READ, Stage("b", "B", when={"stages.read.news": "god"})]), "Did you mean 'good'"),
        (lambda: Pipeline([]), "at least one stage"),
        (lambda: ECN.drop("integrative_synthesis"), "no stage would see"),
        (lambda: ECN.add("emotional_resonance"), "two stages are named"),
        (lambda: ECN.drop("emotional"), "has no stage"),
        (lambda: ECN.add("emotional_resonanse"), "Did you mean 'emotional_resonance'"),
        (lambda: get_pipeline("ecm"), "Did you mean 'ecn'"),
        (lambda: parse_pipeline("stages = [", "p"), "Not valid TOML"),
        (lambda: parse_pipeline("version = 2", "p"), "format version 2"),
        (lambda: parse_pipeline("name = 'p'", "p"), "No list of stages"),
        (lambda: parse_pipeline("[[stages]]\nname = 'a'", "p"), "either a prompt or a function"),
        (lambda: parse_pipeline("stages = [1]", "p"), "not int"),
    ],
)
def test_a_mistake_is_reported_when_the_pipeline_is_built(build, advice):
    with pytest.raises(InputError, match=advice):
        build()


def test_a_file_gives_the_same_pipeline_as_python():
    text = """
        version = 1
        temperature = 0.2
        [[stages]]
        use = "perspective_adoption"
        max_tokens = 50
        [[stages]]
        name = "answer"
        prompt = "Answer: {query}"
        provider = "fake"
    """
    stages = [ECN.stages[0].replace(max_tokens=50), Stage("answer", "Answer: {query}", provider="fake")]
    assert parse_pipeline(text, "mine") == Pipeline(stages, name="mine", temperature=0.2)
