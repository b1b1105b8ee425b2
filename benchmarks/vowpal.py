"""Vowpal Wabbit as a peer. As a script: read DATA.jsonl.gz, tokenise, and predict into FOLDER."""

import gzip
import json
import re
import sys
from pathlib import Path

words_in = re.compile(r"\w+").findall


def write_examples(path, word_lists, labels):
    """Returns each label's number, from 1."""
    numbers = {}
    with open(path, "w", encoding="utf-8") as file:
        for words, label in zip(word_lists, labels):
            file.write(f"{numbers.setdefault(label, len(numbers) + 1)} | {' '.join(words)}\n")
    return numbers


def run(examples, classes, probabilities=None, *options):
    import vowpalwabbit

    arguments = ["-d", str(examples), "--oaa", str(classes), "--quiet", *options]
    if probabilities:
        arguments += ["--loss_function", "logistic", "--probabilities", "-p", str(probabilities)]
    vowpalwabbit.Workspace(arg_list=arguments).finish()


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    with gzip.open(sys.argv[1], "rt", encoding="utf-8") as source:
        events = list(map(json.loads, source))
    tokenised = (words_in(event["text"].lower()) for event in events)
    classes = write_examples(folder / "examples", tokenised, (event["label"] for event in events))
    run(folder / "examples", len(classes), folder / "probabilities")
