"""Batches of text, padded to the longest in each."""

import croupier

reviews = [("a fine film", 1), ("dull", 0), ("far too long and far too loud", 0), ("loved it", 1)]


def encode(rows):
    texts, labels = zip(*rows, strict=True)
    tokens, lengths = croupier.pad_sequences([list(text.encode()) for text in texts], multiple_of=8)
    return {"tokens": tokens, "lengths": lengths, "labels": croupier.collate(labels)}


for batch in croupier.Loader(reviews, 2, collate_fn=encode, device="cpu"):
    print(tuple(batch["tokens"].shape), batch["lengths"].tolist(), batch["labels"].tolist())
