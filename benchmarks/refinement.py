"""The two losses of `refine` on IOI in both name orders, on templates that the book never uses.

The settings of match="answer" were chosen here, so that the book's own templates could judge them.
"""

import argparse

import torch
from speed import MODEL

import circuitbook as cb
from circuitbook.datasets import ioi

TEMPLATES = (
    ("Then,", "drove", "to the {place}, and", "gave the {object}"),
    ("Since", "worked", "at the {place},", "offered the {object}"),
    ("Last night", "ran", "past the {place}.", "tossed a {object}"),
    ("Just as", "reached", "the {place},", "handed a {object}"),
    ("Today,", "stood", "in line at the {place}, where", "passed a {object}"),
    ("Whenever", "came", "to the {place},", "would bring a {object}"),
    ("In April,", "painted", "the {place}. Afterwards", "sent the {object}"),
    ("After lunch,", "looked", "around the {place}.", "decided to give the {object}"),
    ("When", "got", "lost near the {place},", "gave a small {object}"),
    ("One evening", "talked", "for hours in the {place}, and then", "lent the {object}"),
    ("While", "were", "leaving the {place},", "slowly handed the {object}"),
    ("Friends", "found", "a seat at the {place}.", "gave a {object}"),
    ("As soon as", "entered", "the {place},", "showed a {object}"),
    ("Though", "hated", "the {place},", "promised to sell the {object}"),
    ("Last summer,", "stayed", "next to the {place}, and", "mailed a {object}"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", type=int, choices=range(3), default=0, help="which third is held out")
    parser.add_argument("--size", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    ioi.TEMPLATES = TEMPLATES
    model = cb.load_model(MODEL, device="cpu")
    unseen = range(arguments.split, len(TEMPLATES), 3)
    seen = [index for index in range(len(TEMPLATES)) if index not in unseen]
    find = cb.load_task("ioi", model, n=256, seed=100, keep="top", order="both", templates=seen)
    scores = cb.attribute(model, find.split(0.25)[0], "peap-ig", metric="log_prob")
    circuits = {
        match: cb.refine(
            model, find, scores, arguments.size, match=match, steps=arguments.steps, batch_size=16
        )
        for match in ("distribution", "answer")
    }
    for order in ("ABBA", "BABA"):
        test = cb.load_task("ioi", model, n=100, seed=101, keep="top", order=order, templates=unseen)
        print(order, cb.faithfulness_curve(model, test, circuits)[["hard", "normalized", "kl"]], sep="\n")


if __name__ == "__main__":
    main()
