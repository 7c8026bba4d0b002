"""A job that is killed again and again, on a server that often fails, against a calm one."""

import json
import os
import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
import zlib
from collections import Counter
from contextlib import closing, suppress

import pytest

# Each life is a fork, so that twenty of them do not cost twenty imports.
LIVES = """
import os, sys
import graphs.evaluation.experiment, providers.openai
from ecn_core.cli import main

for _ in sys.stdin:
    if not (child := os.fork()):
        os.dup2(2, 1)
        main(sys.argv[1:])
    print(child, flush=True)
    print(os.waitpid(child, 0)[1], flush=True)
"""


def saved_calls(out):
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{out}/run.sqlite?mode=ro", uri=True)) as saved,
    ):
        return set(saved.execute("SELECT * FROM calls"))
    return set()


@pytest.mark.slow
def test_twenty_kills_and_failing_calls_lose_nothing_and_change_nothing(ecn, server, tmp_path):
    chance, answered, asked = random.Random(0), Counter(), threading.Semaphore(0)

    def calm(request):
        mark = zlib.crc32(json.dumps(request["messages"]).encode())
        return {"text": f"Reply {mark}" + " and more" * (mark % 9)}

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
        return found["results"], found["unfinished"], [row | {"seconds": None} for row in rows]

    command = ["evaluate", "--provider", "gpt-4", "--base-url", server.url, "--pipelines", "standard,ecn"]
    command += ["--sample", "60", "--runs", "1", "--judges", "word-count", "--concurrency", "4"]
    server.answer = calm
    expected = outcome(tmp_path / "calm")

    server.answer, out, kept = stormy, tmp_path / "stormy", set()
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([sys.executable, "-c", LIVES, *command, "--out", out], **pipes) as parent:
        for life in range(20):
            print(file=parent.stdin, flush=True)
            child = int(parent.stdout.readline())
            for _ in range(chance.randrange(4, 14) if life % 4 else 0):  # Every fourth dies while it starts.
                assert asked.acquire(timeout=120)
            time.sleep(chance.random() / 20)
            os.kill(child, signal.SIGKILL)
            assert int(parent.stdout.readline()) == signal.SIGKILL
            assert kept <= (kept := saved_calls(out))
            while asked.acquire(blocking=False):
                pass

    assert 20 < len(kept) < 300
    before = answered.total()
    assert outcome(out) == expected
    assert kept <= saved_calls(out)
    assert answered.total() - before <= 300 - len(kept) + 4
    assert answered.total() <= 300 + 20 * 4  # Only a call in flight at a kill is made twice.
