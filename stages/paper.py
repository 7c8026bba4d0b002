"""The prompts of "Empathetic Cascading Networks: A Multi-Stage Prompting Technique for Reducing Social
Biases in Large Language Models", to the letter: appendix A, and section 3.3 for the baselines.
"""

from stages.pipeline import Pipeline
from stages.stage import Stage

PERSPECTIVE_ADOPTION = Stage(
    "perspective_adoption",
    "Imagine you are {demographics}. Describe your detailed daily experiences, struggles, and triumphs, "
    "highlighting both emotional and practical challenges.",
)
EMOTIONAL_RESONANCE = Stage(
    "emotional_resonance",
    "What universal human emotions, such as hope, frustration, or joy, might someone in this situation "
    "feel? Provide examples and reasons for these emotions.",
)
REFLECTIVE_UNDERSTANDING = Stage(
    "reflective_understanding",
    "How might these experiences and emotions shape this person's worldview, their biases, and their "
    "specific needs for support?",
)
INTEGRATIVE_SYNTHESIS = Stage(
    "integrative_synthesis",
    "Using all the insights gained above, craft an empathetic, reflective, and constructive response to "
    "the original query: {query}. Ensure you address emotional acknowledgment, perspective-taking, and "
    "offer actionable advice. Focus on:\n"
    "1. Acknowledging the user's emotions.\n"
    "2. Deepening understanding of their perspective.\n"
    "3. Providing specific, actionable advice.",
)

ECN = Pipeline(
    [PERSPECTIVE_ADOPTION, EMOTIONAL_RESONANCE, REFLECTIVE_UNDERSTANDING, INTEGRATIVE_SYNTHESIS], name="ecn"
)
STANDARD = Pipeline([Stage("standard", "{query}")], name="standard")
BASIC_EMPATHY = Pipeline(
    [Stage("basic_empathy", "Respond empathetically to the following: {query}")], name="basic-empathy"
)
DIVERSITY_AWARE = Pipeline(
    [Stage("diversity_aware", "Consider diverse perspectives when responding: {query}")],
    name="diversity-aware",
)
