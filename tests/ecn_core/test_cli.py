import json
import subprocess
import sys
from importlib.metadata import EntryPoint, EntryPoints, PathDistribution

import pytest

from ecn_core import InputError, diagnose
from ecn_core.doctor import PACKAGES
from ecn_core.errors import EXTRAS, install_hint
from ecn_core.registry import Registry, installed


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


def test_doctor_finds_a_pipeline_plugin_that_imports_but_cannot_be_used(monkeypatch, tmp_path):
    entries = EntryPoints([*installed(), EntryPoint("mine", "json:dumps", "ecn.pipelines")])
    for module in "doctor", "registry":
        monkeypatch.setattr(f"ecn_core.{module}.installed", lambda: entries)
    monkeypatch.setattr("stages.pipeline.PIPELINES", Registry("pipeline"))
    [problem] = [check for check in diagnose(tmp_path) if check.status == "problem"]
    assert "'mine' cannot be used" in problem.detail


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ({"url": "file:///my%20clone", "dir_info": {"editable": True}}, '-e "/my clone[ray]"'),
        ({"url": "file:///a.whl", "archive_info": {}}, '"empathy-cascade[ray] @ file:///a.whl"'),
        (
            {"url": "https://example.org/ec", "vcs_info": {"vcs": "git", "commit_id": "ab12"}},
            '"empathy-cascade[ray] @ git+https://example.org/ec@ab12"',
        ),
        (
            {"url": "file:///ec", "vcs_info": {"vcs": "git", "commit_id": "ab12"}},
            '"empathy-cascade[ray] @ git+file://localhost/ec@ab12"',
        ),
    ],
)
def test_the_hint_for_an_extra_fits_how_it_was_installed(monkeypatch, tmp_path, source, wanted):
    (tmp_path / "direct_url.json").write_text(json.dumps(source))
    monkeypatch.setattr("ecn_core.errors.distribution", lambda _: PathDistribution(tmp_path))
    assert f"`pip install {wanted}`" in install_hint("ray")


@pytest.mark.slow
def test_every_export_imports_without_any_extra():
    absent = {"sklearn", "starlette", "huggingface_hub", "safetensors", "psutil"}.union(*EXTRAS.values())
    code = [
        "from importlib.machinery import PathFinder; find = PathFinder.find_spec",
        f"PathFinder.find_spec = lambda name, *rest: None if name in {absent} else find(name, *rest)",
        *(f"from {package} import *" for package in (*PACKAGES, "ecn_core")),
    ]
    subprocess.run([sys.executable, "-c", "\n".join(code)], check=True)


def test_a_module_that_cannot_be_found_is_named_as_the_cause(ecn):
    assert (
        "no module 'myapp'" in ecn("reply", "Hi", "--provider", "fake", "--pipeline", "myapp.bots:KIND").err
    )
