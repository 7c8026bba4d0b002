"""A Hugging Face tokenizer, written as GGUF metadata."""

import json
from pathlib import Path
from typing import Any

from gguf import GGUFWriter, SpecialVocab, TokenType

from providers.llamacpp.errors import NotConvertibleError

_WORDS = "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|"
_REST = "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"
_SPLITTERS = {
    ("ByteLevel",): "gpt-2",
    ("Digits", "ByteLevel"): "smollm",
    (_WORDS + "\\p{N}{1,3}" + _REST, "ByteLevel"): "llama-bpe",
    (_WORDS + "\\p{N}" + _REST, "ByteLevel"): "qwen2",
}
"""llama.cpp's name for each way of splitting text into words. It does not read the rules from the file."""


def _steps(part: dict[str, Any] | None, key: str) -> list[dict[str, Any]]:
    return part.get(key, [part]) if part else []


def _splitter(tokenizer: dict[str, Any]) -> str:
    steps = _steps(tokenizer["pre_tokenizer"], "pretokenizers")
    name = _SPLITTERS.get(tuple(step.get("pattern", {}).get("Regex", step["type"]) for step in steps))
    if not name or _steps(tokenizer["normalizer"], "normalizers") or steps[-1]["add_prefix_space"]:
        raise NotConvertibleError("its tokenizer splits text in a way that is not known here")
    return name


def _add_sentencepiece(writer: GGUFWriter, tokenizer: dict[str, Any], tokens: list[str], chat: bool) -> None:
    """llama.cpp joins the pair with the best score first, so a token scores the rank of its merge."""
    merges = [merge.split(" ") if isinstance(merge, str) else merge for merge in tokenizer["model"]["merges"]]
    ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(merges)))}
    writer.add_tokenizer_model("llama")
    writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
    steps = [
        *_steps(tokenizer["normalizer"], "normalizers"),
        *_steps(tokenizer["pre_tokenizer"], "pretokenizers"),
    ]
    # llama.cpp puts its space after every control token. `first` means none in a chat, which opens with one.
    spaced = {"Prepend", "always"} if chat else {"Prepend", "always", "first"}
    writer.add_add_space_prefix(any(step.get("prepend_scheme", step["type"]) in spaced for step in steps))


def add_vocabulary(writer: GGUFWriter, folder: Path, size: int) -> None:
    """`size` is the number of rows of the embedding, which may exceed that of the tokens."""
    tokenizer = json.loads((folder / "tokenizer.json").read_text(encoding="utf-8"))
    if tokenizer["model"].get("type") != "BPE":
        raise NotConvertibleError("its tokenizer is not of the BPE kind")
    sentencepiece = tokenizer["model"].get("byte_fallback")
    tokens, kinds = [f"[PAD{index}]" for index in range(size)], [TokenType.UNUSED] * size
    for token, index in tokenizer["model"]["vocab"].items():
        is_byte = sentencepiece and len(token) == 6 and token.startswith("<0x")
        tokens[index], kinds[index] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer["added_tokens"]:
        if added["id"] < size:
            tokens[added["id"]] = added["content"]
            kinds[added["id"]] = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
    special = SpecialVocab(folder, load_merges=not sentencepiece, n_vocab=size)
    if sentencepiece:
        _add_sentencepiece(writer, tokenizer, tokens, bool(special.chat_template))
    else:
        special.merges = special.merges or ["[PAD] [PAD]"]  # llama.cpp demands one. This never applies.
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(_splitter(tokenizer))
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    special.add_special_token.setdefault("bos", False)  # Left unsaid, llama.cpp guesses from the family.
    generation = folder / "generation_config.json"
    ends = json.loads(generation.read_bytes()).get("eos_token_id") if generation.exists() else None
    others = (
        [end for end in ends if end != special.special_token_ids.get("eos")] if type(ends) is list else []
    )
    special.special_token_ids |= dict(zip(("eot", "eom"), others, strict=False))
    special.add_to_gguf(writer, quiet=True)
