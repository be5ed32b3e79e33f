"""Continues a text greedily, with a decoder whose cache stays in the session.

python generate.py smollm2.onnx HuggingFaceTB/SmolLM2-135M-Instruct "The capital of France"

The model takes input_ids, attention_mask, position_ids and its past keys and values. It gives
logits, and the present keys and values. The tokenizer is Hugging Face's `tokenizers`.
"""

import argparse
from collections.abc import Iterator

import numpy as np

import grapnel


def generate(session: grapnel.Session, prompt: list[int], count: int) -> Iterator[int]:
    session.reset()
    fresh, seen = prompt, 0
    for _ in range(count):
        total = seen + len(fresh)
        feeds = {
            "input_ids": np.array([fresh]),
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": np.arange(seen, total)[None],
        }
        token = int(session.run(feeds)["logits"][0, -1].argmax())
        yield token
        fresh, seen = [token], total


def main() -> None:
    from tokenizers import Tokenizer

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("tokenizer")
    parser.add_argument("text")
    parser.add_argument("--tokens", type=int, default=32)
    args = parser.parse_args()
    tokenizer = Tokenizer.from_pretrained(args.tokenizer)
    session = grapnel.Session(args.model, state=True)
    tokens = generate(session, tokenizer.encode(args.text).ids, args.tokens)
    print(args.text + tokenizer.decode(list(tokens)))


if __name__ == "__main__":
    main()
