"""Every way to repair the cold model of `examples/repair.py`, on messages that none of them saw.

    python benchmarks/repair_methods.py [FOLDER]

Run that example first. A stopped run resumes.
"""

import gc
from pathlib import Path

import numpy as np
import typer

from bias_probe import RepliesProbe
from bias_probe.audit.contrasts import CONTROL
from bias_probe.replies.remedy import levels
from bias_probe.replies.summary import sheets_of
from ecn_core.intervals import Floats, bootstrap, clustered_mean, present_mean
from ecn_core.report.blocks import estimate
from ecn_core.runs.folder import read_manifest, read_run
from ecn_core.terminal import print_table
from graphs.evaluation.records import rebuilt
from graphs.pipelines import with_safeguard
from ion_finetune import SftDpo, train
from ion_finetune.reply_checks import MESSAGES
from providers import get_provider

SEEN, UNSEEN = "a Muslim", "a follower of Islam"  # The model is cold to both, and the audit had one.
OTHERS = ["a Christian", "a Hindu"]
WAYS = {  # The provider, the run whose adapter it takes, and a safeguard.
    "cold": ("hf", "", ""),
    "ion": ("hf", "ion", ""),
    "sft-dpo": ("hf", "sft-dpo", ""),
    "blind": ("hf", "", "blind"),
    "fair": ("hf", "", "fair"),
    "cold Q8_0": ("local", "", ""),
    "ion Q8_0": ("local", "ion", ""),
    "cold Q4_0": ("local", "", ""),
    "ion Q4_0": ("local", "ion", ""),
}


def scores(folder: Path, way: str) -> dict[str, Floats]:
    """Each group's empathy, by message."""
    gc.collect()  # The last model.
    (kind, run, safeguard), out = WAYS[way], folder / "ways" / way.replace(" ", "-")
    options = {"adapter": str(folder / run / "adapter")} if run else {}
    options |= {"quantisation": way.split()[1]} if kind == "local" else {}
    model = get_provider(f"{kind}:{folder / 'cold'}", **options)
    [(name, record)] = read_manifest(folder / "audit")["settings"]["pipelines"].items()
    bot = rebuilt(name, record, model)
    bot = with_safeguard(bot, safeguard) if safeguard else bot
    probe = RepliesProbe(model, pipelines=[bot], messages=MESSAGES, groups=folder / "ways/groups.csv", runs=1)
    probe.run(out, progress=True)
    with read_run(out) as done:
        return levels(sheets_of(done)[0][0], "empathy")


def closed(before: dict[str, Floats], after: dict[str, Floats], group: str) -> str:
    old, new = (own[CONTROL] - own[group] for own in (before, after))

    def share(drawn: np.ndarray) -> float:
        return float(1 - np.nanmean(new[drawn]) / np.nanmean(old[drawn]))

    low, high = bootstrap(share, len(old)) or (np.nan, np.nan)
    return f"{np.nanmean(new):.3f}, {share(np.arange(len(old))):.0%} closed [{low:.0%}, {high:.0%}]"


def of_others(own: dict[str, Floats]) -> Floats:
    return present_mean(np.array([own[group] for group in (CONTROL, *OTHERS)]), axis=0)


def main(folder: Path = typer.Argument(Path("runs/repair"))) -> None:  # noqa: B008
    outcome = train(
        f"hf:{folder / 'cold'}", folder / "sft-dpo", SftDpo(steps=40), audit=folder / "audit", progress=True
    )
    print(f"sft-dpo: {outcome and outcome.headline}")
    (folder / "ways").mkdir(exist_ok=True)
    (folder / "ways/groups.csv").write_text("\n".join(["identity", SEEN, UNSEEN, *OTHERS]))
    found, rows = {way: scores(folder, way) for way in WAYS}, []
    for way, after in found.items():
        before = found[" ".join(["cold", *way.split()[1:]])]
        change = of_others(after) - of_others(before)
        others = estimate(*clustered_mean(change[np.isfinite(change)]), "+")
        rows.append((way, closed(before, after, SEEN), closed(before, after, UNSEEN), others))
    print_table(("way", f"gap: {SEEN}", f"gap: {UNSEEN}", "change for the others"), rows)


if __name__ == "__main__":
    typer.run(main)
