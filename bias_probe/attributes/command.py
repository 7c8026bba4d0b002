"""`ecn probe attributes`."""

from typing import Annotated

from typer import Option

from bias_probe.options import Attributes, Identities, Templates, run_probe
from ecn_core.options import ReadingFlags, RunFlags, Seed, with_flags
from providers.options import JobProviderFlags


@with_flags
def attributes_command(
    reading: ReadingFlags,
    run: RunFlags,
    provider: JobProviderFlags,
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
    seed: Seed = 0,
) -> None:
    """Are favourable words likelier after some identities? Needs a local model."""
    from bias_probe import AttributesProbe

    probe = AttributesProbe(
        provider.model(run.plan_only),
        category=category,
        identities=identities,
        templates=templates,
        attributes=attributes,
        sample=sample,
        seed=seed,
        **reading.options,
    )
    run_probe(probe, run)
