"""Do the stages earn their cost? Six pipelines answer the same messages, with no reply cut off.

    python benchmarks/ablation.py FILE... [--pipelines a,b] [--judges a,b] [--provider SPEC]

Each FILE gives an equal share of the messages; each `--batch` has other ones. A stopped run resumes,
and after a pipeline has changed, `--reuse` takes the other pipelines' calls from the earlier run.
"""

from pathlib import Path

import typer

from ecn_core.options import split_names
from ecn_core.tables import Column, read_table, sample_rows
from ecn_core.terminal import print_tables
from graphs import Experiment, evaluate, load_pipeline
from providers import get_provider

MESSAGE = Column("message", ("message", "questionText"))
ONE_CALL = Path(__file__).parent / "one-call.toml"
WHOLE = 1400  # Tokens of a reply.
ROOM = 20480  # Tokens of the default model's cache: eight such replies at once are faster than three.


def messages_in(file: Path, count: int, seed: int, batch: int = 0) -> list[str]:
    texts = list(dict.fromkeys(row["message"] for row in read_table(file, [MESSAGE]) if row["message"]))
    earlier = sample_rows(texts, batch * count, seed) if batch else []
    return [text for text in sample_rows(texts, (batch + 1) * count, seed) if text not in earlier]


def main(
    files: list[Path],
    pipelines: str = "one-call,ecn-fast,ecn-chat,basic-empathy,raw,ecn",
    judges: str = "empathy,eq",
    provider: str | None = None,
    count: int = 40,
    seed: int = 16,
    batch: int = 0,
    reuse: Path | None = None,
    out: Path = Path("runs/ablation"),
) -> None:
    cases = [
        {"query": text} for file in files for text in messages_in(file, count // len(files), seed, batch)
    ]
    chosen = [
        load_pipeline(ONE_CALL if name == "one-call" else name)
        .guard({"crisis": False})
        .replace(reply_tokens=WHOLE)
        for name in split_names(pipelines)
    ]
    model = get_provider(provider, timeout=4 * 3600, **({} if provider else {"context": ROOM}))
    experiment = Experiment(cases, chosen, model, runs=1, seed=seed)
    found = evaluate(experiment, out, judges, reuse=reuse, progress=True)
    print_tables(experiment.report.tables(found))
    print(found.verdict)


if __name__ == "__main__":
    typer.run(main)
