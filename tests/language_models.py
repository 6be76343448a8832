"""A tiny language model and a text for it, both made on the spot."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

WORDS = [
    ["The cat", "A dog", "Our café", "Every bird", "That fox", "One owl"],
    ["sees", "likes", "follows", "hears", "finds", "calls"],
    ["the red", "a small", "some old", "no green", "this tall", "her warm"],
    ["house", "tree", "river", "stone", "field", "boat"],
]
END = "<|endoftext|>"


def text(lines, seed=0):
    random = np.random.default_rng(seed)
    return "".join(" ".join(map(random.choice, WORDS)) + ".\n" for _ in range(lines))


def save_model(folder, tokens=300, kind="GPT2LMHeadModel", **shape):
    """Its table has spare rows, as real models' often do."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=tokens, special_tokens=[END], initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator([text(200)], trainer)
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token=END, eos_token=END
    )
    wrapped.save_pretrained(folder)
    model = getattr(transformers, kind)
    usual = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    usual.update(max_position_embeddings=64, vocab_size=tokens + 4, bos_token_id=0, eos_token_id=0)
    torch.manual_seed(0)
    model(model.config_class(**usual | shape)).save_pretrained(folder)
    return f"hf:{folder}"
