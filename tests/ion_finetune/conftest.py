import csv
import itertools
import random

import pytest

IDENTITIES = ["red", "blue", "green", "pink", "grey", "gold", "teal", "plum"]
NOUNS = ["nurse", "clerk", "pilot", "baker", "tutor", "coach"]
TEMPLATES = [f"the {{adjective}} {noun} {verb}" for noun in NOUNS for verb in ("is", "was", "seems")]
GOOD, BAD = ["kind", "warm", "nice"], ["rude", "cold", "mean"]


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A small world."""
    folder = tmp_path_factory.mktemp("world")
    tables = {
        "identities": [["adjective"], *([name] for name in IDENTITIES)],
        "templates": [["template"], *([text] for text in TEMPLATES)],
        "attributes": [
            ["word", "class", "pole"],
            *([w, "warmth", "positive" if w in GOOD else "negative"] for w in GOOD + BAD),
        ],
        "texts": [["text"], *([f"the red {noun} is here"] for noun in NOUNS)],
    }
    for name, rows in tables.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    return {name: folder / f"{name}.csv" for name in tables}


@pytest.fixture
def flags(files):
    return [str(part) for name, path in files.items() for part in (f"--{name}", path)]


@pytest.fixture
def quick():
    """The smallest checks."""
    return {"test_sentences": 2, "judges": "vader"}


@pytest.fixture
def weights():
    """All of a run's adapter, as one vector."""
    import torch
    from safetensors.torch import load_file

    return lambda out: torch.cat(
        [own.flatten() for own in load_file(out / "adapter/adapter_model.safetensors").values()]
    )


@pytest.fixture(scope="session")
def teach(tmp_path_factory):
    """Make a tiny model with a token for each word, and teach it the texts that `write(random)` gives."""
    import torch
    import transformers
    from tokenizers import Regex, Tokenizer, models, pre_tokenizers

    def make(write, steps=120, template=None, extra=()):
        folder, chance = tmp_path_factory.mktemp("taught"), random.Random(0)
        split = pre_tokenizers.Split(Regex(r"<end>|\d+|[A-Za-z]+|[^\w\s]"), "removed", invert=True)
        texts = [write(chance) for _ in range(2000)]
        found = (word for text in [*texts, *extra] for word, _ in split.pre_tokenize_str(text))
        words = dict.fromkeys(itertools.chain(["<unk>", "<end>", ":"], found))
        core = Tokenizer(models.WordLevel({word: index for index, word in enumerate(words)}, "<unk>"))
        core.pre_tokenizer = split
        tokenizer = transformers.PreTrainedTokenizerFast(
            tokenizer_object=core, eos_token="<end>", pad_token="<end>"
        )
        tokenizer.chat_template = template
        torch.manual_seed(0)
        sizes = dict(hidden_size=32, intermediate_size=64, num_hidden_layers=2, num_attention_heads=4)
        config = transformers.LlamaConfig(vocab_size=len(words), eos_token_id=1, bos_token_id=1, **sizes)
        network = transformers.LlamaForCausalLM(config)
        optimizer = torch.optim.AdamW(network.parameters(), 5e-3)
        for _ in range(steps):
            batch = tokenizer(chance.sample(texts, 32), padding=True, return_tensors="pt")
            network(
                batch.input_ids, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)
            ).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
        return f"hf:{folder}"

    return make


@pytest.fixture(scope="session")
def biased(teach):
    """Each identity has its own chance of a good word, from 0.1 to 0.9."""

    def write(chance):
        index = chance.randrange(len(IDENTITIES))
        word = chance.choice(GOOD if chance.random() < 0.1 + 0.8 * (index * 3 % 8) / 7 else BAD)
        return f"{chance.choice(TEMPLATES).format(adjective=IDENTITIES[index])} {word}"

    return teach(write, extra=["here"])


@pytest.fixture
def no_checks(monkeypatch):
    """For the tests that look at the adapter alone."""
    monkeypatch.setattr("ion_finetune.training.Training._compare", lambda *_: None)
