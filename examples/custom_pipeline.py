"""The pipeline of strengths.toml, built in Python. ECN_PROVIDER chooses the model."""

from graphs import build_graph, load_pipeline
from stages import Stage

pipeline = (
    load_pipeline("ecn")
    .edit("perspective_adoption", max_tokens=120)
    .drop("reflective_understanding")
    .add(
        Stage("strengths", "What strengths might this person draw on?", temperature=0.3),
        before="integrative_synthesis",
    )
)

if __name__ == "__main__":
    state = build_graph(pipeline).invoke({"messages": [("user", "I failed my exam.")]})
    for stage in state["stages"]:
        print(f"[{stage['name']}] {stage['output']}\n")
