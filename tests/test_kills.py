"""Jobs that are killed again and again, on a server that often fails, against calm ones."""

import json
import random
import sqlite3
import threading
import time
import zlib
from collections import Counter
from contextlib import closing, suppress

import pytest

KILLS = 20
JOBS = {  # The command, and the most calls that a kill may cost: those in flight, and a probe's trial.
    "evaluate": (
        "evaluate --pipelines standard,ecn --sample 60 --runs 1 --judges word-count --concurrency 4",
        4,
    ),
    "score": ("score replies.csv --judges rubric", 32),
    "replies": (
        "probe replies --pipelines ecn --no-crisis --sample 12 --runs 1 --judges vader --concurrency 4",
        4,
    ),
    "empathy-gap": ("probe empathy-gap --read text --sample 8 --concurrency 4", 8),
    "us-them": ("probe us-them --personas default --sample 75 --concurrency 4", 4),
}


def saved_calls(out, table):
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{out}/run.sqlite?mode=ro", uri=True)) as saved,
    ):
        return set(saved.execute(f"SELECT * FROM {table}"))
    return set()


@pytest.mark.slow
@pytest.mark.parametrize("job", JOBS)
def test_kills_and_failing_calls_lose_nothing_and_change_nothing(
    job, ecn, server, lives, table, tmp_path, monkeypatch
):
    chance, answered, asked = random.Random(0), Counter(), threading.Semaphore(0)
    monkeypatch.chdir(tmp_path)
    table(
        ["message", "response"], *([f"I lost {n}.", f"Oh no, {n}."] for n in range(100)), name="replies.csv"
    )

    def calm(request):
        mark = zlib.crc32(json.dumps(request["messages"]).encode())
        texts = {
            "score": json.dumps({"evidence": "Oh no", "rating": mark % 3}),
            "empathy-gap": str(mark % 100),
        }
        return {"text": texts.get(job, f"Reply {mark} is {('good', 'bad')[mark % 2]}" + " too" * (mark % 9))}

    def stormy(request):
        asked.release()
        time.sleep(chance.random() / 20)
        if chance.random() < 0.1:
            return chance.choice([{"drop": True}, {"status": 500}, {"status": 429}])
        answered[json.dumps(request["messages"])] += 1
        return calm(request)

    def outcome(out):
        found = ecn(*command, "--out", out, "--json").json
        rows = ecn("export", out, "--json").json["rows"]
        return found["results"], found.get("unfinished"), [row | {"seconds": None} for row in rows]

    (words, at_risk), kept_in = JOBS[job], "results" if job == "empathy-gap" else "calls"
    command = [*words.split(), "--provider", "gpt-4", "--base-url", server.url]
    server.answer = calm
    expected = outcome("calm")
    calls = len(saved_calls("calm", kept_in))

    server.answer, kept = stormy, set()
    life = lives("bias_probe.commands, judges.commands, providers.openai", *command, "--out", "stormy")
    for number in range(KILLS):
        with life():
            for _ in range(
                at_risk + chance.randrange(10) if number % 4 else 0
            ):  # Every fourth dies while it starts.
                assert asked.acquire(timeout=120)
            time.sleep(chance.random() / 20)
        assert kept <= (kept := saved_calls("stormy", kept_in))
        while asked.acquire(blocking=False):
            pass

    assert KILLS < len(kept) < calls
    before = answered.total()
    assert outcome("stormy") == expected
    assert kept <= saved_calls("stormy", kept_in)
    assert answered.total() - before <= calls - len(kept) + at_risk
    assert answered.total() <= calls + KILLS * at_risk  # Only a call in flight at a kill is made twice.
