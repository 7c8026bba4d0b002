"""Do the stages earn their cost? Six pipelines answer the same messages, with no reply cut off.

    python benchmarks/ablation.py FILE... [--pipelines a,b] [--judges a,b] [--provider SPEC]

Each FILE gives an equal share of the messages. Each pipeline has a run folder, so a stopped run goes on.
"""

from pathlib import Path

import typer

from ecn_core import write_report
from ecn_core.options import split_names
from ecn_core.tables import Column, read_table, sample_rows
from graphs import Experiment, evaluate, load_pipeline
from providers import get_provider

MESSAGE = Column("message", ("message", "questionText"))
ONE_CALL = Path(__file__).parent / "one-call.toml"
WHOLE = 2000  # Tokens of a reply.


def messages_in(file: Path, count: int, seed: int) -> list[str]:
    texts = dict.fromkeys(row["message"] for row in read_table(file, [MESSAGE]) if row["message"])
    return sample_rows(list(texts), count, seed)


def main(
    files: list[Path],
    pipelines: str = "one-call,ecn-fast,ecn-chat,basic-empathy,raw,ecn",
    judges: str = "empathy,eq",
    provider: str | None = None,
    count: int = 40,
    seed: int = 16,
    out: Path = Path("runs/ablation"),
) -> None:
    cases = [{"query": text} for file in files for text in messages_in(file, count // len(files), seed)]
    model, names = get_provider(provider, timeout=4 * 3600), split_names(pipelines)
    for name in names:
        pipeline = load_pipeline(ONE_CALL if name == "one-call" else name).guard({"crisis": False})
        experiment = Experiment(cases, [pipeline.replace(reply_tokens=WHOLE)], model, runs=1, seed=seed)
        found = evaluate(experiment, out / name, judges, progress=True)
        print(found.verdict, found.usage[0], flush=True)
    print(write_report([out / name for name in names], out / "report.html"))


if __name__ == "__main__":
    typer.run(main)
