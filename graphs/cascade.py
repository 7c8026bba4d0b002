"""The nodes that run a pipeline's stages."""

from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage

from graphs.calling import ReplyStream, call_stage, is_dead_end
from graphs.state import CascadeState, demographics_of, query_of
from providers import get_provider
from providers.calls import Call
from stages import Pipeline

ProviderSpec = str | BaseChatModel | None


def bind_providers(pipeline: Pipeline, provider: ProviderSpec, models: dict[Any, BaseChatModel]) -> Pipeline:
    """The pipeline with a chat model on every stage. `models` collects them, so that a spec loads once."""
    stages = []
    for stage in pipeline.stages:
        spec = provider if stage.provider is None else stage.provider
        if isinstance(spec, str | None) and (spec, stage.base_url) not in models:
            models[spec, stage.base_url] = get_provider(spec, base_url=stage.base_url)
        model = models[spec, stage.base_url] if isinstance(spec, str | None) else get_provider(spec)
        stages.append(stage.replace(provider=model, base_url=None))
    return pipeline.replace(stages=stages)


class Cascade:
    """Holds nothing of any turn, so one instance serves every conversation at once."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline

    def _call(self, index: int, state: CascadeState) -> Call:
        stage = self.pipeline.stages[index]
        prompt = self.pipeline.prompt(query_of(state), demographics_of(state), state["stages"])
        system = self.pipeline.system if stage.system is None else stage.system
        messages = [*([SystemMessage(system)] if system else []), HumanMessage(prompt)]
        return Call(stage.provider, messages, self.pipeline.defaults(index), stage.settings)

    async def run_stage(self, index: int, state: CascadeState) -> dict[str, Any]:
        last, reply = index == len(self.pipeline.stages) - 1, ReplyStream()
        record = await call_stage(
            self.pipeline.names[index], self._call(index, state), reply.send if last else None
        )
        records = [*state["stages"], record]
        return reply.finish_with(record, records) if last or is_dead_end(record) else {"stages": records}
