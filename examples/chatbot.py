"""Train a GRU encoder and decoder on questions and answers, and let it answer one question."""

import argparse
from itertools import islice

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence

import tokenmill
from tokenmill.loaders.torch import loader


class Chatbot(nn.Module):
    """Every sequence is time-major: [length, batch]."""

    def __init__(self, vocab_size: int, width: int = 128) -> None:
        super().__init__()
        self.embed = nn.Embedding(vocab_size, width)
        self.encoder, self.decoder = nn.GRU(width, width), nn.GRU(width, width)
        self.predict = nn.Linear(width, vocab_size)

    def encode(self, questions: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
        return self.encoder(pack_padded_sequence(self.embed(questions), lengths))[1]

    def decode(self, ids: torch.Tensor, hidden: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs, hidden = self.decoder(self.embed(ids), hidden)
        return self.predict(outputs), hidden

    @torch.no_grad()
    def answer(self, question: list[int], end: int, longest: int = 50) -> list[int]:
        hidden = self.encode(torch.tensor(question)[:, None], torch.tensor([len(question)]))
        ids = [end]
        while len(ids) <= longest:
            logits, hidden = self.decode(torch.tensor([ids[-1:]]), hidden)
            if (best := int(logits.argmax())) == end:
                break
            ids.append(best)
        return ids[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", help="the output of chatbot.yaml")
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--ask", help="by default, the dataset's first question")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    ds = tokenmill.open(arguments.dataset)
    tokenizer = ds.tokenizer
    model = Chatbot(tokenizer.vocab_size)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    batches = loader(ds, batch_size=32, epochs=None, time_major=True, sort_by_length="question")

    for batch in islice(batches, arguments.steps):
        answers, real = batch["answer"], batch["answer_mask"]
        # The decoder is given each answer one step late, with the end token in the place that this opens.
        given = torch.cat([torch.full_like(answers[:1], tokenizer.eos_id), answers[:-1]])
        logits, _ = model.decode(given, model.encode(batch["question"], batch["question_length"]))
        loss = nn.functional.cross_entropy(logits[real], answers[real])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        print(f"loss {loss.item():.4f}")

    question = tokenizer.encode(arguments.ask) if arguments.ask else ds[0]["question"].tolist()
    print(f"{tokenizer.decode(question)!r} -> {tokenizer.decode(model.answer(question, tokenizer.eos_id))!r}")


if __name__ == "__main__":
    main()
