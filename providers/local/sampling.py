"""The sampling that a model's makers published with it, for the settings that a call leaves open."""

from collections.abc import Mapping
from typing import Any

_NEUTRAL = {"top_k": 0, "repetition_penalty": 1.0}
NAMES = ("temperature", "top_p", *_NEUTRAL)
GGUF_KEYS = {
    name: f"general.sampling.{key}"
    for name, key in zip(NAMES, ("temp", "top_p", "top_k", "penalty_repeat"), strict=True)
}


def published(config: Mapping[str, Any]) -> dict[str, Any]:
    """From the content of a `generation_config.json`. Without `do_sample`, only the penalty has an effect."""
    names = NAMES if config.get("do_sample") else ("repetition_penalty",)
    return {name: config[name] for name in names if config.get(name) not in (None, _NEUTRAL.get(name))}


def sampling(settings: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "temperature": 0.7,
        "top_p": 1.0,
        **own,
        **{name: settings[name] for name in NAMES if name in settings},
    }
