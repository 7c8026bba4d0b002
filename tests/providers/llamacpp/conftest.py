import pytest
import torch
from transformers import AutoModelForCausalLM


@pytest.fixture(scope="module")
def llama(tiny_model):
    return tiny_model()


@pytest.fixture(scope="module")
def endless(tiny_model):
    """It writes ASCII letters for ever."""
    folder = tiny_model(tie_word_embeddings=False, max_position_embeddings=8192)
    network = AutoModelForCausalLM.from_pretrained(folder)
    with torch.no_grad():
        network.model.embed_tokens.weight[:, 0] = 30
        network.lm_head.weight[:, 0] = -3
        network.lm_head.weight[67:93, 0] = 3
    network.save_pretrained(folder)
    return folder
