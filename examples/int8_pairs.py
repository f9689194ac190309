"""Labelled pairs of sentences for int8.toml. Put your own in `labelled_pairs`.

These need no download: they come from the docstrings of Python's standard library. Two paragraphs are related
if they describe the same function.
"""

import ast
import random
import sysconfig
from pathlib import Path

import numpy as np
from tokenizers import Padding, Tokenizer, Truncation

PAIRS = 1000
PAIRS_PER_BATCH = 16
MOST_TOKENS = 32


def labelled_pairs():
    docs = set()
    for file in Path(sysconfig.get_path("stdlib")).glob("*.py"):
        functions = (
            node for node in ast.walk(ast.parse(file.read_bytes())) if isinstance(node, ast.FunctionDef)
        )
        docs |= {tuple((ast.get_docstring(function) or "").split("\n\n")[:2]) for function in functions}
    docs = sorted(doc for doc in docs if len(doc) == 2)
    # The same examples in the same order each night, or every night would start a new baseline.
    random.Random(0).shuffle(docs)
    for number, (summary, details) in enumerate(docs[:PAIRS]):
        related = number % 2
        yield summary, details if related else docs[number - 1][1], related


def batches():
    """Each batch is a dict with an array for each of the model's inputs, and one of labels."""
    spec = Tokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")
    spec.padding, spec.truncation = Padding(), Truncation(max_length=MOST_TOKENS)
    tokenizer = spec.compile()
    pairs = list(labelled_pairs())
    for start in range(0, len(pairs), PAIRS_PER_BATCH):
        batch = pairs[start : start + PAIRS_PER_BATCH]
        encoded = tokenizer.encode_batch([text for first, second, _ in batch for text in (first, second)])
        shape = (len(batch), 2, -1)
        yield {
            "input_ids": np.reshape([each.ids for each in encoded], shape),
            "attention_mask": np.reshape([each.attention_mask for each in encoded], shape),
            "token_type_ids": np.reshape([each.type_ids for each in encoded], shape),
            "related": np.array([related for _, _, related in batch]),
        }
