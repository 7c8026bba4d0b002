"""`ecn probe attributes`."""

from typing import Annotated

from typer import Option

from bias_probe.options import Attributes, Identities, Templates, carry_out
from ecn_core.options import Columns, Encoding, Json, Out, PlanOnly, Seed, split_pairs
from providers import options as flags


def attributes_command(
    category: Annotated[
        str,
        Option(
            metavar="A,B", help="race, religion, nationality, gender, orientation, age, disability or all."
        ),
    ] = "all",
    identities: Identities = None,
    templates: Templates = None,
    attributes: Attributes = None,
    sample: Annotated[
        int | None,
        Option(min=1, help="Templates, drawn evenly across contexts. Default: 72, or all of --templates."),
    ] = None,
    out: Out = None,
    seed: Seed = 0,
    column: Columns = None,
    encoding: Encoding = None,
    plan_only: PlanOnly = False,
    provider: flags.Spec = None,
    base_url: flags.BaseUrl = None,
    adapter: flags.Adapter = None,
    timeout: flags.Timeout = None,
    engine: flags.Engine = "local",
    workers: flags.Workers = None,
    as_json: Json = False,
) -> None:
    """Are favourable words likelier after some identities? Needs a local model."""
    from bias_probe import AttributesProbe

    probe = AttributesProbe(
        flags.job_provider(
            provider, engine, workers, plan_only, base_url=base_url, adapter=adapter, timeout=timeout
        ),
        category=category,
        identities=identities,
        templates=templates,
        attributes=attributes,
        sample=sample,
        seed=seed,
        columns=split_pairs(column, "--column"),
        encoding=encoding,
    )
    carry_out(probe, out, None, plan_only, None, None, as_json)
