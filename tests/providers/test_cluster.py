"""A real Ray on loopback. It runs in a process of its own, as the command does."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, suppress
from ipaddress import ip_address

import psutil
import pytest

from ecn_core import UnavailableError
from providers.cluster import RayChat, on_ray

pytestmark = pytest.mark.slow

PLUGIN = """
from providers.testing import fake

def slow():
    return fake(latency=0.25)
"""


def saved(out):
    with (
        suppress(sqlite3.Error),
        closing(sqlite3.connect(f"file:{out}/run.sqlite?mode=ro", uri=True)) as database,
    ):
        return database.execute("SELECT count(*) FROM results").fetchone()[0]
    return 0


def is_loopback(address):
    found = ip_address(address.ip)
    return (getattr(found, "ipv4_mapped", None) or found).is_loopback


def start(arguments, folder):
    command = [sys.executable, "-c", "from ecn_core.cli import main; main()", *map(str, arguments)]
    more = ["--engine", "ray", "--workers", "2", "--json"]
    return subprocess.Popen([*command, *more], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def test_a_worker_is_killed_and_the_result_equals_that_of_one_process(ecn, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    (tmp_path / "slow_provider.py").write_text(PLUGIN)
    probe = ["probe", "empathy-gap", "--sample", "12", "--read", "text"]
    job = start([*probe, "--provider", "slow_provider:slow", "--out", "ray"], tmp_path)
    try:
        while saved(tmp_path / "ray") < 40 and job.poll() is None:
            time.sleep(0.05)
        family = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
        workers = [process for process in family if "ray::_Worker" in " ".join(process.cmdline())]
        sockets = [socket for process in family for socket in process.net_connections()]
        programs = " ".join(" ".join(process.cmdline()[:3]) for process in family)
        assert len(workers) == 2
        workers[0].kill()
        assert saved(tmp_path / "ray") < 432
        out, err = job.communicate(timeout=240)
    finally:
        job.kill()
    assert job.returncode == 0, err
    assert b"was lost" in err
    assert (
        json.loads(out)["results"]
        == ecn(*probe, "--provider", "fake", "--out", tmp_path / "one", "--json").json["results"]
    )
    assert [socket for socket in sockets if not is_loopback(socket.laddr)] == []
    assert "dashboard.py" not in programs


def test_probabilities_and_evaluations_travel_too_and_either_engine_resumes(ecn, tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    for job in (
        ["probe", "attributes", "--category", "age", "--sample", "6"],
        ["evaluate", "--sample", "3", "--runs", "1", "--judges", "word-count"],
    ):
        job = [*job, "--provider", "fake"]
        out, err = start([*job, "--out", job[0]], tmp_path).communicate(timeout=240)
        assert out, err
        for folder in (job[0], f"{job[0]}-alone"):
            assert (
                ecn(*job, "--out", tmp_path / folder, "--json").json["results"] == json.loads(out)["results"]
            )


def test_a_ray_that_was_not_tested_is_not_started(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("os.environ", dict(os.environ))
    monkeypatch.setattr("ray.__version__", "2.99.0")
    with pytest.raises(UnavailableError, match="set RAY_ADDRESS"):
        on_ray("fake")


def test_the_workers_room_for_thought_counts():
    assert RayChat(model="m", actors=[], facts={"room": 4096}).output_limit(200) == 4296
