"""Fetching a model, and keeping its converted copy."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from ecn_core import InputError, UnavailableError
from providers import get_provider


def local(name, **options):
    return get_provider(f"local:{name}", **options)


def test_a_run_records_the_quantisation_and_a_gguf_file_runs_as_it_is(ecn, endless, table, tmp_path):
    converted = local(endless, quantisation="Q4_0")
    converted.load()
    file = shutil.copy(converted._file, tmp_path / "mine.gguf")
    arguments = ["--pipelines", "standard", "--runs", 1, "--judges", "none", "--max-tokens", 3]
    arguments += [table(["message"], ["Hi"]), "--provider", f"local:{file}", "--out", tmp_path / "run"]
    assert ecn("evaluate", *arguments).status == 0
    [revision] = json.loads((tmp_path / "run/manifest.json").read_text())["revisions"].values()
    assert revision["quantisation"] == "Q4_0"
    with Path(file).open("ab") as changed:
        changed.write(b"other weights")
    assert "revision was" in ecn("evaluate", *arguments).err


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serve a folder as the repository `owner/model`, and give the names of the files fetched."""
    fetched = []

    def serve(folder):
        def download(name, allow_patterns, revision=None, dry_run=False):
            paths = [path for path in Path(folder).iterdir() if any(map(path.match, allow_patterns))]
            if dry_run:
                facts = dict(commit_hash="abc123", will_download=True)
                return [SimpleNamespace(filename=p.name, file_size=p.stat().st_size, **facts) for p in paths]
            (snapshot := tmp_path / revision).mkdir(exist_ok=True)
            fetched.extend(Path(shutil.copy(path, snapshot)).name for path in paths)
            return str(snapshot)

        monkeypatch.setattr("huggingface_hub.snapshot_download", download)
        monkeypatch.setenv("ECN_CACHE", str(tmp_path / "cache"))
        return fetched

    return serve


def test_the_first_use_says_what_it_takes_and_a_later_one_fetches_nothing(llama, hub, caplog):
    fetched = hub(llama)
    assert local("owner/model").revision()["revision"] == "abc123"
    assert all(part in caplog.text for part in ("downloads", "quantised copy", "of memory"))
    fetched.clear(), caplog.clear()
    assert local("owner/model").revision()["revision"] == "abc123"
    assert (fetched, caplog.text) == ([], "")


def test_a_gguf_file_on_the_hub_is_named_by_its_path(endless, hub, tmp_path):
    (model := local(endless)).load()
    (repository := tmp_path / "repository").mkdir()
    for name in ("small.gguf", "large.gguf"):
        shutil.copy(model._file, repository / name)
    fetched = hub(repository)
    with pytest.raises(InputError, match="local:owner/model/large.gguf: large.gguf, small.gguf"):
        local("owner/model").load()
    assert local("owner/model/small.gguf").invoke("Hi", max_tokens=2).text
    assert fetched == ["small.gguf"]


@pytest.mark.parametrize(
    ("measure", "answer", "cause"),
    [("psutil.virtual_memory", {"available": 10}, "of memory"), ("shutil.disk_usage", {"free": 10}, "disk")],
)
def test_too_little_room_names_a_smaller_model_before_any_weights_are_fetched(
    llama, hub, monkeypatch, measure, answer, cause
):
    fetched = hub(llama)
    monkeypatch.setattr(measure, lambda *_: SimpleNamespace(**answer))
    with pytest.raises(UnavailableError, match=f"{cause}.*local:HuggingFaceTB/SmolLM2-360M"):
        local("owner/model").load()
    assert fetched == ["config.json"]


def test_another_architecture_is_pointed_to_hf_or_a_gguf_before_any_weights_are_fetched(tiny_model, hub):
    fetched = hub(tiny_model("gpt2"))
    with pytest.raises(InputError, match="'gpt2'.*hf:owner/model, or give a GGUF"):
        local("owner/model").load()
    assert fetched == ["config.json"]


@pytest.mark.parametrize("damage", ["model.safetensors", "config.json", "tokenizer.json", "a.gguf", "b.gguf"])
def test_a_damaged_file_is_named_without_a_traceback(ecn, llama, tmp_path, damage):
    (model := local(llama)).load()
    folder = shutil.copytree(llama, tmp_path / "model")
    shutil.copy(model._file, folder / "a.gguf")
    (folder / "b.gguf").write_text("<html>Not found</html>")
    os.truncate(folder / damage, (folder / damage).stat().st_size // 2)
    name = folder / damage if damage.endswith("gguf") else folder
    result = ecn("reply", "Hi", "--provider", f"local:{name}", "--judges", "none")
    assert result.status in (1, 2)
    assert "damaged" in result.err or "not a GGUF" in result.err


@pytest.mark.slow
def test_a_killed_conversion_leaves_nothing_that_is_trusted(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("ECN_CACHE", str(tmp_path))
    script = "import gguf, os, providers; gguf.GGUFWriter.write_tensor_data = lambda *_: os._exit(9); "
    script += f"providers.get_provider({f'local:{llama}'!r}).load()"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 9
    [left] = tmp_path.glob("gguf/*/*gguf*")
    (model := local(llama)).load()
    assert list(tmp_path.glob("gguf/*/*gguf*")) == [model._file] != [left]


def test_retrained_weights_are_converted_anew(llama, endless, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "model")
    before = local(folder).revision()
    shutil.copytree(endless, folder, dirs_exist_ok=True)
    assert local(folder).revision() == local(endless).revision() != before
