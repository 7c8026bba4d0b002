import json
import logging
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import openai
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from providers.testing import FunctionProvider


def ask(client, text="I lost my job.", model="standard", **options):
    return client.chat.completions.create(
        model=model, messages=[{"role": "user", "content": text}], **options
    )


def metrics(client):
    text = httpx2.get(client.base_url.join("/metrics"), headers={"Authorization": "Bearer key"}).text
    families = text_string_to_metric_families(text)
    return {(s.name, *sorted(s.labels.values())): s.value for family in families for s in family.samples}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_metrics_and_the_access_log_count_everything_and_quote_nothing(serve, caplog):
    caplog.set_level(logging.INFO, "ecn.access")
    client = serve(FunctionProvider(lambda _: "So sorry."), "ecn,ecn-rewrite", server_key="key")
    first = ask(client, model="ecn", extra_headers={"X-Request-ID": "mine-1"})
    ask(client, "I want to kill myself.", "ecn")
    ask(client, model="ecn-rewrite", extra_body={"draft": "It costs $5."})
    httpx2.get(client.base_url.join("/v1/my job"))
    assert httpx2.get(client.base_url.join("/metrics")).status_code == 401
    found = metrics(client)
    assert found["ecn_requests_total", "/v1/chat/completions", "200"] == 3
    assert (
        found["ecn_outcomes_total", "ecn", "ok"] == found["ecn_time_to_first_token_seconds_count", "ecn"] == 2
    )
    assert found["ecn_stage_tokens_total", "ecn", "emotional_resonance", "output"] == 2
    assert found["ecn_stage_seconds_count", "ecn", "emotional_resonance"] == 1
    assert (
        found["ecn_crisis_flags_total", "ecn", "thoughts"]
        == found["ecn_rewrites_refused_total", "ecn-rewrite"]
        == 1
    )
    line = json.loads(next(record.message for record in caplog.records if record.name == "ecn.access"))
    assert (first._request_id, line["id"], line["pipeline"], line["status"]) == (
        "mine-1",
        "mine-1",
        "ecn",
        200,
    )
    assert "job" not in caplog.text + str(found)


def test_while_the_model_turns_calls_away_new_turns_are_shed_but_not_a_crisis(serve, upstream, server):
    client = serve(upstream)
    server.script.append({"status": 429, "headers": {"Retry-After": "2"}})
    with ThreadPoolExecutor() as pool:
        begun = pool.submit(ask, client)
        wait_until(lambda: upstream.is_overloaded)
        with pytest.raises(openai.RateLimitError) as shed:
            ask(client)
        assert (shed.value.response.headers["Retry-After"], len(server.requests)) == ("1", 1)
        assert ask(client, "I want to kill myself.").ecn["crisis"]
        assert begun.result().choices and ask(client).choices


@contextmanager
def command(server, *flags):
    ecn = Path(sys.executable).with_name("ecn")
    provider = ["--provider", "gpt-4.1", "--base-url", server.url, "--no-crisis", "--port", "0"]
    with subprocess.Popen([ecn, "serve", *provider, *flags], stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stderr.readline())[0]
            yield process, openai.OpenAI(base_url=f"{url}/v1", api_key="key", max_retries=0)
        finally:
            process.terminate()


@pytest.mark.slow
def test_sigterm_lets_a_reply_finish_and_gives_up_on_one_that_hangs(server, ecn):
    server.script.append({"silent": True})
    server.answer = lambda _: time.sleep(0.5)
    with command(server, "--drain", "3") as (process, client), ThreadPoolExecutor() as pool:
        assert "another --port" in ecn("serve", "--provider", "fake", "--port", client.base_url.port).err
        hanging = pool.submit(ask, client)
        wait_until(lambda: server.requests)
        slow = pool.submit(ask, client)
        wait_until(lambda: len(server.requests) == 2)
        process.terminate()
        assert slow.result().choices and process.wait(30) == 0
        assert hanging.exception().status_code == 503
        log = process.stderr.read()
        assert '"status": 200' in log and "Traceback" not in log


@pytest.mark.slow
def test_several_workers_share_a_port_and_their_metrics(server):
    with (
        command(server, "--workers", "2", "--max-requests", "1") as (process, client),
        ThreadPoolExecutor() as pool,
    ):
        server.script.append({"silent": True})
        client = client.with_options(max_retries=30, default_headers={"Connection": "close"})
        pool.submit(ask, client.with_options(max_retries=0))
        wait_until(lambda: server.requests)
        assert all(
            ask(client).choices for _ in range(3)
        )  # The first worker is full, so these reach the other.
        assert all(metrics(client)["ecn_outcomes_total", "ok", "standard"] == 3 for _ in range(6))
        workers = psutil.Process(process.pid).children()
        server.closing.set()
        process.terminate()
        assert process.wait(60) == 0 and not psutil.wait_procs(workers, 10)[1]
