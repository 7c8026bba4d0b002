"""How many of 30 model-written support drafts `ecn-rewrite` improves without changing a fact.

python benchmarks/rewrites.py

It prints every rewrite. Read them: the check in code cannot see everything that a "no" can lose.
"""

from pathlib import Path

import typer

from graphs import build_graph, read_cases

DRAFTS = Path(__file__).with_name("support_drafts.csv")


def main(file: Path = DRAFTS, provider: str | None = None) -> None:
    graph, cases, kept = build_graph("ecn-rewrite", provider, crisis=False), read_cases(file, draft=True), 0
    for case in cases:
        state = graph.invoke({"messages": [case["query"]], "draft": case["draft"]})
        check = state["safeguards"]["facts"]
        kept += check["kept"] and state["messages"][-1].text != case["draft"]
        print(f"> {case['query']}\nDraft: {case['draft']}")
        print(f"{check['reason'] or 'Kept'}: {state['stages'][-1]['output']}\n", flush=True)
    print(f"{kept} of {len(cases)} rewrites are kept.")


if __name__ == "__main__":
    typer.run(main)
