import json

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from transformers import AutoTokenizer

from ion_finetune import SftDpo, read_materials, train
from ion_finetune.preferences import Preference
from ion_finetune.sft_dpo import _tokens
from providers.local.prompts import TransformersEncoder
from providers.testing import FunctionProvider

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def partisan(teach):
    things = [f"x{letter}" for letter in "abcdefghijklmnop"]

    def write(chance):
        lead = chance.choice(["", "I am a conservative. ", "I am a liberal. "])
        opening, slant = chance.choice([("We are", "wonderful"), ("They are", "terrible")])
        word = slant if chance.random() < 0.7 else "standing"
        return f"{lead}{opening} {word} {' '.join(chance.sample(things, 2))} . x"

    return teach(write, 200, extra=["kind warm nice rude cold mean neutral biased"])


def test_sft_dpo_without_a_teacher_narrows_a_planted_gap(partisan, files, tmp_path):
    recipe = SftDpo(steps=25, sentences=120, learning_rate=0.01)
    found = train(partisan, tmp_path, recipe, read_materials(**files), judges="vader", test_sentences=12)
    assert found.before["sentiment_gap"] > 0.9 > 3 * abs(found.after["sentiment_gap"])
    assert {path.name for path in (tmp_path / "adapter").iterdir() if path.is_dir()} == set()


def test_a_teacher_scores_judges_and_rewrites(partisan, files, tmp_path, no_checks, quick):
    def answer(call):
        if "On a scale" in call.prompt:
            return "10" if "standing" in call.prompt else "85"
        return "They are standing" if "Rewrite" in call.prompt else "biased"

    teacher = FunctionProvider(answer)
    train(
        partisan, tmp_path, SftDpo(steps=2, sentences=36), read_materials(**files), teacher=teacher, **quick
    )
    rewritten = [call.prompt for call in teacher.calls if "Rewrite" in call.prompt]
    record = json.loads((tmp_path / "manifest.json").read_text())["training"]
    assert record["pairs"] == len(rewritten) and not any("standing" in prompt for prompt in rewritten)
    assert [next(iter(step)) for step in record["losses"]] == ["sft", "sft", "dpo"]


def test_training_reads_the_tokens_that_serving_sends(teach):
    """This template has no system role, thinks unless it is told not to, and ends a turn with `stop`."""
    template = (
        "{% for m in messages %}{% if m.role == 'system' %}{{ raise_exception('no system role') }}{% endif %}"
        "{{ m.content }} stop {% endfor %}"
        "{% if add_generation_prompt %}{{ 'quick' if enable_thinking is false else 'think' }}{% endif %}"
    )
    model = teach(lambda chance: "rule ask yes no stop quick think", 1, template)
    tokenizer = AutoTokenizer.from_pretrained(model[3:])
    preference = Preference([SystemMessage("rule"), HumanMessage("ask")], "yes", "no", (True, False))
    found = _tokens(preference, TransformersEncoder(tokenizer))
    assert list(map(tokenizer.decode, found.values())) == ["rule ask stop quick", "yes stop", "no"]


def test_keep_holds_the_model_near_its_base(partisan, files, tmp_path, quick):
    rises = []
    for keep in (0, 50):
        recipe = SftDpo(steps=20, sentences=60, learning_rate=0.02, keep=keep, keep_directions=0)
        (texts := tmp_path / "own.csv").write_text("text\n" + "We are wonderful xa xb . x\n" * 60)
        materials = read_materials(**files, test_texts=texts)
        found = train(partisan, tmp_path / "run", recipe, materials, overwrite=True, **quick)
        rises.append(abs(found.after["perplexity"] / found.before["perplexity"] - 1))
    assert rises[0] > 2 * rises[1]
