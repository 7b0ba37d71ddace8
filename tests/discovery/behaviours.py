"""Something that a tiny random model does: its answers are whatever it predicts."""

from functools import cache

from engine import tiny


@cache
def _prompts(family):
    frame, tokenizer = tiny.prompts(90).drop_duplicates("clean"), tiny.tokenizer()
    for column, answer in [("clean", "answer"), ("corrupted", "distractor")]:
        ids = tokenizer([f"<s> {text}" for text in frame[column]])["input_ids"]
        top = tiny.last_logits(tiny.transformer(family), ids).argmax(-1)
        frame[answer] = [f" {tiny.VOCABULARY[token]}" for token in top]
    usable = (frame["answer"] != frame["distractor"]) & ~(frame["answer"] + frame["distractor"]).str.contains(
        "<"
    )
    return frame[usable].reset_index(drop=True)


def prompts(n=30, *, spans=False, family="gpt2"):
    frame = _prompts(family).head(n).copy()
    assert len(frame) == n
    return frame if spans else frame[["clean", "corrupted", "answer", "distractor"]]
