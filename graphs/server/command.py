"""`ecn serve`."""

import gc
import os
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ecn_core.errors import InputError, require_extra
from ecn_core.options import split_names, with_flags
from ecn_core.terminal import spinner
from graphs.options import PipelineFlags
from judges.specs import load_judges, named_judges, usable_judges
from providers.options import ProviderFlags

if TYPE_CHECKING:
    from fastapi import FastAPI


@dataclass(frozen=True)
class ServerFlags:
    pipelines: Annotated[
        str, Option(metavar="A,B", help="The names or TOML files that clients may choose from.")
    ] = "ecn-chat,ecn,ecn-fast,standard,basic-empathy,diversity-aware"
    judges: Annotated[
        str | None, Option(metavar="A,B", help="Judges for requests that ask for details. Default: empathy.")
    ] = None
    server_key: Annotated[
        str | None, Option(envvar="ECN_SERVER_KEY", help="A bearer key that clients must send.")
    ] = None
    max_requests: Annotated[int, Option(min=1, help="Requests in flight in a worker; more get a 429.")] = 128
    details: Annotated[bool, Option("--details", help="Let clients see the stages and scores.")] = False
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy sends as Host. Repeatable.")
    ] = None
    access_log: Annotated[bool, Option(help="A line on standard error for each request.")] = True


def _make_app(
    flags: ServerFlags, changes: PipelineFlags, provider: ProviderFlags, *, load: bool = True
) -> "FastAPI":
    from graphs import create_app
    from graphs.binding import bind_pipelines, safeguards_of
    from graphs.server.process import log_requests

    asked, model = [changes.pipeline(spec) for spec in split_names(flags.pipelines)], provider.model()
    offered = list(bind_pipelines(asked, model).values())
    if flags.judges is None and flags.details and load:
        default = tuple(usable_judges(["empathy"]))
        offered = [pipeline.replace(judges=pipeline.judges or default) for pipeline in offered]
    app = create_app(
        offered,
        model,
        () if flags.judges is None else (load_judges if load else named_judges)(flags.judges, model.or_named),
        server_key=flags.server_key,
        max_requests=flags.max_requests,
        details=flags.details,
        allowed_hosts=flags.allow_host or (),
    )
    with spinner("Loading the models"):
        for pipeline in offered if load else ():
            for part in (*(stage.provider for stage in pipeline.stages), *safeguards_of(pipeline)):
                part.load()
    if flags.access_log and load:
        log_requests()
    if load:  # Else two fifths of a busy server's time go to looking for garbage among the libraries.
        gc.freeze()
        gc.set_threshold(50_000)
    return app


@with_flags
def serve_command(
    flags: ServerFlags,
    changes: PipelineFlags,
    provider: ProviderFlags,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    workers: Annotated[int, Option(min=1, help="Processes. Each loads its own copy of a local model.")] = 1,
    drain: Annotated[int, Option(min=0, help="Seconds that replies get to finish after SIGTERM.")] = 20,
    no_key: Annotated[bool, Option("--no-key", help="Listen beyond loopback without a key.")] = False,
) -> None:
    """Serve pipelines as an OpenAI-compatible endpoint, with a page on which to talk to them."""
    require_extra("serve", "ecn serve")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy's other threads spin between two messages.
    from graphs.server.guard import is_loopback
    from graphs.server.process import listen, serve

    if not (flags.server_key or no_key or host == "localhost" or is_loopback(host)):
        raise InputError(
            f"Anyone who reaches {host} could use the model. Set ECN_SERVER_KEY; or pass --no-key, if "
            "something else guards that address."
        )
    make_app = partial(_make_app, flags, changes, provider)
    if workers > 1:
        make_app(load=False)  # For its mistakes, which would have every worker start again and again.
    with listen(host, port) as listener:
        serve(make_app, listener, workers, drain)
