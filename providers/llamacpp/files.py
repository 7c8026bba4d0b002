"""From what follows `local:` to GGUF files on this disk: found, downloaded, or converted once and cached."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock
from platformdirs import user_cache_path

from ecn_core.errors import InputError, UnavailableError, has_extra
from ecn_core.files import replacing
from ecn_core.notices import notify
from ecn_core.runs.folder import digest
from providers.llamacpp.errors import NotConvertibleError
from providers.llamacpp.room import check_disk, check_memory, gigabytes, memory_needed
from providers.local.adapters import adapter_config, check_weights, stored_mark
from providers.local.hub import downloading, fingerprint, from_pretrained

_CONVERTER = 1
"""Raise it when the same source would give another file, so that no old conversion is used."""
_SOURCE_FILES = ["*.json", "*.jinja", "merges.txt", "model*.safetensors"]


def _cache(source: str, *key: object) -> Path:
    root = Path(os.environ.get("ECN_CACHE") or user_cache_path("empathy-cascade", appauthor=False))
    return root / "gguf" / f"{Path(source).name}-{digest([_CONVERTER, source, *key])}"


def _stamp(*paths: Path) -> str:
    """Tells changed files without reading gigabytes at every start."""
    found = [(path.name, path.stat()) for path in sorted(paths) if path.is_file()]
    return digest([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in found])


def _converted(cache: Path, stamp: str, convert: Callable[[Path], str]) -> Path:
    """The file `STAMP-REVISION.gguf`, which gets that name only when whole. `convert` gives the revision."""
    if found := next(cache.glob(f"{stamp}-*.gguf"), None):
        return found
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(cache / ".lock"):
        if found := next(cache.glob(f"{stamp}-*.gguf"), None):  # Another process was converting it.
            return found
        for stale in cache.glob("*.gguf*"):  # What a killed conversion left, or an older source gave.
            stale.unlink()
        with replacing(whole := cache / "unnamed.gguf") as draft:
            revision = convert(draft)
        return whole.replace(cache / f"{stamp}-{revision}.gguf")


@contextmanager
def _converting(what: str, way_out: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except NotConvertibleError as error:
        raise InputError(f"local: cannot convert {what}: {error}. {way_out}") from error
    except (KeyError, ValueError, TypeError, FileNotFoundError) as error:
        raise InputError(
            f"local: cannot convert {what}: a file is missing or damaged ({error!r}). {way_out}"
        ) from error
    except OSError as error:
        raise UnavailableError(
            f"Could not convert {what}: {error}. Free some disk space, or set ECN_CACHE to another folder."
        ) from error


def _listing(repository: str, patterns: list[str]) -> list[Any]:
    from huggingface_hub import snapshot_download

    with downloading(repository):
        return list(snapshot_download(repository, allow_patterns=patterns, dry_run=True))


def _download(repository: str, files: list[Any]) -> Path:
    from huggingface_hub import snapshot_download

    with downloading(repository):
        names, revision = [file.filename for file in files], files[0].commit_hash
        return Path(snapshot_download(repository, revision=revision, allow_patterns=names))


def _announce(name: str, download: int, converted: int, size: int, context: int, cache: Path) -> None:
    """Before anything large is fetched or written."""
    from huggingface_hub.constants import HF_HUB_CACHE

    check_memory(name, size, context)
    check_disk(name, [(Path(HF_HUB_CACHE), download), (cache, converted)])
    steps = [f"downloads {gigabytes(download)} from Hugging Face"] * bool(download)
    steps += [f"writes a quantised copy of about {gigabytes(converted)} to {cache}"] * bool(converted)
    if steps:
        memory = gigabytes(memory_needed(size, context))
        notify(f"The first use of {name} {' and '.join(steps)}. It runs in about {memory} of memory.")


def _hub_gguf(repository: str, file: str, context: int) -> Path:
    from huggingface_hub import try_to_load_from_cache

    def parts(name: str) -> list[str]:
        count = re.search(r"-00001-of-(\d{5})\.gguf$", name)
        numbers = range(1, int(count[1]) + 1) if count else [1]
        return [name.replace("-00001-of-", f"-{number:05}-of-") for number in numbers]

    cached = [try_to_load_from_cache(repository, part) for part in parts(file)]
    if all(isinstance(path, str) for path in cached):
        return Path(str(cached[0]))
    if not (files := _listing(repository, parts(file))):
        raise InputError(f"{repository} has no file {file}. Check its name on Hugging Face.")
    download = sum(part.file_size for part in files if part.will_download)
    _announce(file, download, 0, sum(part.file_size for part in files), context, Path())
    return _download(repository, files) / file


def _no_weights(name: str, ggufs: list[str]) -> InputError:
    if ggufs:
        return InputError(f"Name one of the GGUF files, as in local:{name}/{ggufs[0]}: {', '.join(ggufs)}.")
    return InputError(f"{name} has no model.safetensors. Run it with hf:{name}, or give a GGUF file.")


def _safetensors_model(name: str, quantisation: str | None, context: int) -> Path:
    folder = Path(name).resolve() if Path(name).is_dir() else None
    cache = _cache(str(folder or name), quantisation)

    def convert(draft: Path) -> str:
        from providers.llamacpp.convert import check_family, convert_model, converted_size, weight_files

        listed = [] if folder else _listing(name, [*_SOURCE_FILES, "*.gguf"])
        files = [file for file in listed if not file.filename.endswith(".gguf") and "/" not in file.filename]
        sizes = [file.file_size for file in files if file.filename.endswith(".safetensors")]
        if not (sizes := [path.stat().st_size for path in weight_files(folder)] if folder else sizes):
            names = [path.name for path in folder.iterdir()] if folder else [f.filename for f in listed]
            raise _no_weights(name, sorted(file for file in names if file.endswith(".gguf")))
        described = folder or _download(name, [file for file in files if file.filename == "config.json"])
        check_family(config := json.loads((described / "config.json").read_bytes()))
        size = converted_size(config, sum(sizes), quantisation)
        _announce(name, sum(f.file_size for f in files if f.will_download), size, size, context, cache)
        source = folder or _download(name, files)
        convert_model(source, draft, quantisation)
        return fingerprint(folder) if folder else source.name

    with _converting(name, f"Run it with hf:{name}, or give a GGUF file of it."):
        return _converted(cache, _stamp(*folder.iterdir()) if folder else "hub", convert)


def model_file(name: str, quantisation: str | None, context: int) -> tuple[Path, str | None]:
    """The GGUF file, and the revision of the weights that it was converted from. A warm start is offline."""
    if not name.lower().endswith(".gguf") and not Path(name).is_file():
        path = _safetensors_model(name, quantisation, context)
        return path, path.stem.partition("-")[2]
    if quantisation:
        raise InputError(f"{name} is quantised already. Leave out the quantisation, or name another file.")
    if not (path := Path(name)).is_file():
        if not (on_hub := re.fullmatch(r"(\w[\w.-]*/[\w.-]+)/(.+)", name)):
            raise InputError(f"There is no file {name}. On Hugging Face, write local:OWNER/MODEL/FILE.gguf.")
        path = _hub_gguf(on_hub[1], on_hub[2], context)
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"{name} is not a GGUF file. For safetensors, name the folder that holds them.")
    return path, None


def adapter_file(adapter: str, model: Path, source: str | None) -> Path:
    """`source` names the safetensors that the model was converted from, if it was."""
    folder = Path(adapter).resolve()

    def convert(draft: Path) -> str:
        from providers.llamacpp.convert import convert_adapter

        if source and stored_mark(adapter) and has_extra("local"):
            check_weights(from_pretrained("AutoModelForCausalLM", source, dtype="auto"), adapter, source)
        convert_adapter(folder, adapter_config(adapter), model, draft)
        return "lora"

    base = adapter_config(adapter).get("base_model_name_or_path")
    with _converting(f"the adapter in {adapter}", f"It was made for {base}; hf: runs any adapter on that."):
        cache = _cache(str(folder), str(model.resolve()))
        return _converted(cache, _stamp(model, *folder.iterdir()), convert)
