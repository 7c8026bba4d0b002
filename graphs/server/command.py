"""`ecn serve`."""

import socket
from contextlib import suppress
from ipaddress import ip_address
from typing import Annotated

from typer import Option

from ecn_core.errors import EcnError, require_extra
from ecn_core.notices import notify
from ecn_core.options import split_names
from ecn_core.terminal import spinner, stderr
from graphs import options as conversation
from judges.specs import get_judge, load_judges, usable_judges
from providers import get_provider
from providers import options as flags


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise EcnError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host."
        ) from error


def serve_command(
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
    no_crisis: conversation.NoCrisis = False,
    crisis_check: conversation.CrisisCheck = None,
    referral: conversation.Referral = None,
    deadline: conversation.Deadline = None,
    revise_below: conversation.ReviseBelow = None,
    provider: flags.Spec = None,
    base_url: flags.BaseUrl = None,
    adapter: flags.Adapter = None,
    temperature: flags.Temperature = None,
    max_tokens: flags.MaxTokens = None,
    reasoning_effort: flags.ReasoningEffort = None,
    timeout: flags.Timeout = None,
    rpm: flags.Rpm = None,
) -> None:
    """Serve pipelines as an OpenAI-compatible endpoint, with a page to try them."""
    require_extra("serve", "ecn serve")
    import uvicorn

    from graphs import create_app
    from graphs.pipelines import load_pipeline, with_settings
    from providers.base import Provider

    offered = [with_settings(load_pipeline(spec), temperature, max_tokens) for spec in split_names(pipelines)]
    options = conversation.graph_options(no_crisis, crisis_check, referral, deadline, revise_below)
    model = get_provider(
        provider,
        base_url=base_url,
        adapter=adapter,
        reasoning_effort=reasoning_effort,
        timeout=timeout,
        rpm=rpm,
    )
    scoring = usable_judges(["empathy"]) if judges is None else load_judges(judges, lambda: model)
    app = create_app(offered, model, scoring, server_key=server_key, max_requests=max_requests, **options)
    with spinner("Loading the models"):  # Now, so that the first person does not wait for them.
        if isinstance(model, Provider):
            model.load()
        for name, needed in (("crisis", not no_crisis), ("empathy", revise_below is not None)):
            if needed:
                get_judge(name).load()
    with _listen(host, port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        if not server_key and not ip_address(address).is_loopback:
            notify("Anyone who reaches this address can use the model. Set ECN_SERVER_KEY to require a key.")
        stderr.print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}")
        # Longer than clients keep an idle connection, or one may send on a connection as it is closed.
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])
