import subprocess
import sys
from importlib.metadata import EntryPoint, EntryPoints

import pytest

from ecn_core import InputError, diagnose
from ecn_core.registry import Registry


def test_importing_and_help_load_nothing_heavy_and_open_no_connection():
    program = """
import sys
connections = []
sys.addaudithook(lambda event, _: event.startswith(("socket.conn", "socket.geta")) and connections.append(1))
import bias_probe, graphs, ion_finetune, judges, providers, stages
from ecn_core.cli import main
try:
    main(["--help"])
except SystemExit:
    pass
assert not {"torch", "langgraph", "scipy", "matplotlib"} & set(sys.modules)
graphs.build_graph("ecn", "fake", ["eq"])
assert "torch" not in sys.modules and not connections
"""
    assert "reply" in subprocess.check_output([sys.executable, "-c", program], text=True)


def test_plugins_lists_the_built_ins(ecn):
    plugins = {(plugin["kind"], plugin["name"]) for plugin in ecn("plugins", "--json").json["plugins"]}
    assert {("provider", "hf"), ("judge", "eq"), ("pipeline", "ecn"), ("command", "reply")} <= plugins


def test_the_registry_takes_import_paths_and_refuses_duplicates(monkeypatch):
    entries = [("twin", "json:loads"), ("twin", "json:dumps"), ("broken", "no_such_module:x")]
    found = EntryPoints(EntryPoint(name, value, "ecn.judges") for name, value in entries)
    monkeypatch.setattr("ecn_core.registry.installed", lambda: found)
    assert Registry("judge").load("sys:maxsize") == sys.maxsize
    with pytest.raises(InputError, match="both json:loads and json:dumps"):
        Registry("judge").load("twin")
    with pytest.raises(InputError, match="failed to import"):
        Registry("judge").load("broken")


def test_doctor_passes_and_shows_no_key(ecn, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    result = ecn("doctor")
    assert result.status == 0
    assert "sk-secret" not in result.out


@pytest.mark.parametrize(
    ("file", "finding"),
    [
        ("providers/__init__.py", "hides Empathy Cascade's 'providers'"),
        ("graphs.py", "hides Empathy Cascade's 'graphs'"),
        ("providers/stripe.py", "Empathy Cascade's 'providers' hides your"),
    ],
)
def test_doctor_finds_a_name_clash_in_either_direction(tmp_path, file, finding):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).touch()
    [problem] = [check for check in diagnose(tmp_path) if check.status == "problem"]
    assert finding in problem.detail
