"""The pytest plugin. Every suite loads it, so it imports nothing of ours until a test asks for a fixture."""

from __future__ import annotations

import re
import zlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from providers.base import Provider
    from providers.recording import Recording

_RECORDING = pytest.StashKey["Recording"]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("empathy-cascade").addoption(
        "--ecn-record",
        action="store_true",
        help="Let ecn_provider ask the provider in ECN_PROVIDER, and record its replies beside the tests.",
    )


def _file_of(test: pytest.Item) -> Path:
    """A name that a file system might change or confuse with another gets a hash."""
    name = test.nodeid.partition("::")[2]
    plain = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:80]
    plain += f"-{zlib.crc32(name.encode()):08x}" * (plain != name)
    return test.path.parent / "recordings" / test.path.stem / f"{plain}.yaml"


@pytest.fixture(scope="session")
def _ecn_real_provider(pytestconfig: pytest.Config) -> Provider | None:
    from providers import as_provider

    return as_provider() if pytestconfig.getoption("ecn_record") else None


@pytest.fixture
def ecn_provider(request: pytest.FixtureRequest, _ecn_real_provider: Provider | None) -> Iterator[Recording]:
    """A chat model that replays this test's recorded calls. With --ecn-record it records them."""
    from providers.recording import Recording

    with Recording.of(_file_of(request.node), _ecn_real_provider) as recording:
        request.node.stash[_RECORDING] = recording
        yield recording


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """A prompt that was not recorded fails the test even if a safeguard has carried on without the reply."""
    __tracebackhide__ = True
    if (recording := item.stash.get(_RECORDING, None)) is None:
        return (yield)
    try:
        yield
        recording.has_passed = True
    except Exception:
        if not recording.missed:
            raise
    if recording.missed:
        pytest.fail(recording.missed[0], pytrace=False)
    return None
