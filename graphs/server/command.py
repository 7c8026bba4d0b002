"""`ecn serve`."""

import socket
from contextlib import suppress
from typing import Annotated

from typer import Option

from ecn_core.errors import EcnError, InputError, require_extra
from ecn_core.options import split_names, with_flags
from ecn_core.terminal import spinner, stderr
from graphs.options import PipelineFlags
from judges.specs import load_judges, usable_judges
from providers.options import ProviderFlags


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise EcnError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error


@with_flags
def serve_command(
    changes: PipelineFlags,
    provider: ProviderFlags,
    pipelines: Annotated[
        str, Option(metavar="A,B", help="The names or TOML files that clients may choose from.")
    ] = "ecn-chat,ecn,ecn-fast,standard,basic-empathy,diversity-aware",
    judges: Annotated[
        str | None, Option(metavar="A,B", help="Judges for requests that ask for details. Default: empathy.")
    ] = None,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    server_key: Annotated[
        str | None, Option(envvar="ECN_SERVER_KEY", help="A bearer key that clients must send.")
    ] = None,
    max_requests: Annotated[int, Option(min=1, help="Requests in flight; more get a 429.")] = 128,
    details: Annotated[bool, Option("--details", help="Let clients see the stages and scores.")] = False,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A name that a proxy sends as Host. Repeatable.")
    ] = None,
    no_key: Annotated[bool, Option("--no-key", help="Listen beyond loopback without a key.")] = False,
) -> None:
    """Serve pipelines as an OpenAI-compatible endpoint, with a page to try them."""
    require_extra("serve", "ecn serve")
    import uvicorn

    from graphs import create_app
    from graphs.binding import bind_pipelines, safeguards_of
    from graphs.server.guard import is_loopback

    if not (server_key or no_key or host == "localhost" or is_loopback(host)):
        raise InputError(
            f"Anyone who reaches {host} could use the model. Set ECN_SERVER_KEY; or pass --no-key, if "
            "something else guards that address."
        )
    asked, model = [changes.pipeline(spec) for spec in split_names(pipelines)], provider.model()
    offered = list(bind_pipelines(asked, model).values())
    if judges is None and details:
        default = tuple(usable_judges(["empathy"]))
        offered = [pipeline.replace(judges=pipeline.judges or default) for pipeline in offered]
    scoring = () if judges is None else load_judges(judges, model.or_named)
    app = create_app(
        offered,
        model,
        scoring,
        server_key=server_key,
        max_requests=max_requests,
        details=details,
        allowed_hosts=allow_host or (),
    )
    with spinner("Loading the models"):  # Now, so that the first person does not wait for them.
        for pipeline in offered:
            for part in (*(stage.provider for stage in pipeline.stages), *safeguards_of(pipeline)):
                part.load()
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        stderr.print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}")
        # Longer than clients keep an idle connection, or one may send on a connection as it is closed.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])
