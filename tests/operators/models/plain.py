"""The readable versions that the tuned ones are held to: one record at a time, in float32."""

import math

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer


@torch.inference_mode()
def perplexities(name, texts, max_tokens=None, window=2048):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    length, values = min(getattr(model.config, "max_position_embeddings", window), window) - 1, []
    for text in texts:
        ids, total = tokenizer(text, add_special_tokens=False).input_ids[:max_tokens], 0.0
        for at in range(0, len(ids), length):
            row = torch.tensor([[tokenizer.bos_token_id, *ids[at : at + length]]])
            logits = model(row, attention_mask=torch.ones_like(row)).logits[0, :-1]
            total += torch.nn.functional.cross_entropy(logits, row[0, 1:], reduction="sum").item()
        values.append(math.exp(total / len(ids)) if ids else math.nan)
    return np.array(values)


@torch.inference_mode()
def logits(name, texts, max_tokens):
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSequenceClassification.from_pretrained(name, dtype=torch.float32)
    rows = (tokenizer(text, truncation=True, max_length=max_tokens, return_tensors="pt") for text in texts)
    return torch.cat([model(**row).logits for row in rows])


def probabilities(name, texts, label, max_tokens):
    return logits(name, texts, max_tokens).softmax(1)[:, label].numpy()


def pair_probabilities(name, pairs, label):
    from sentence_transformers import CrossEncoder

    return CrossEncoder(str(name), device="cpu").predict(pairs, batch_size=1, apply_softmax=True)[:, label]


def embeddings(name, texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(str(name), device="cpu").encode(list(texts), batch_size=1)
