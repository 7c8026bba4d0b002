"""The most that one turn of a pipeline can use, without calling anything."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import HumanMessage

from ecn_core.runs.plan import Allowance
from graphs.safeguard import Safeguard
from graphs.stage_runner import SCHEMA_ATTEMPTS
from providers.calls import Call
from providers.schemas import json_request
from stages import Pipeline, Turn


def turn_allowance(
    pipeline: Pipeline, safeguards: Sequence[Safeguard], turn: Turn
) -> tuple[Allowance, float]:
    """Also the most tokens of the reply. Every stage runs, and every call spends its whole budget.

    What a function returns cannot be known, and is counted as a note's budget.
    """
    total, reply = Allowance(), Allowance()
    done: list[dict[str, str]] = []
    unknown: dict[str, tuple[float, float]] = {}  # The tokens of each stage's message, and of its output.
    for index, stage in enumerate(pipeline.stages):
        writes = pipeline.may_write(index)
        prompt = pipeline.message(index, stage.question(turn), done)
        read = sum(unknown[slot.split(".")[1]][1] for slot in stage.slots if slot.startswith("stages."))
        read += sum(output for _, output in unknown.values()) if "notes" in stage.slots else 0
        read += sum(unknown[done[-1]["name"]]) if done and not stage.alone else 0
        texts = [pipeline.system if stage.system is None else stage.system, prompt]
        texts += [json_request(stage.schema.model_json_schema())] if stage.schema else []
        call = Call(
            stage.provider, list(map(HumanMessage, texts)), pipeline.defaults(writes=writes), stage.settings
        )
        most = call.allowance(read)
        total += most * (stage.most_asks * (SCHEMA_ATTEMPTS if stage.schema else 1))
        unknown[stage.name] = read, most.written
        done += [{"name": stage.name, "prompt": prompt, "output": "", "outcome": "ok"}] * bool(stage.prompt)
        if writes:
            reply = Allowance(1, max(reply.read, most.read), max(reply.written, most.written))
    reply = replace(reply, calls=min(1, total.calls))
    return sum((safeguard.allowance(turn, reply) for safeguard in safeguards), total), reply.written
