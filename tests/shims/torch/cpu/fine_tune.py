"""Fine-tunes a pretrained transformer with forked workers, and prints what it computed as JSON."""

import hashlib
import json
import sys

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

import weir
import weir.torch

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

if sys.argv[1] == "weir":
    weir.torch.install_cpu()
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForSequenceClassification.from_pretrained(MODEL).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
examples = [
    (f"The {thing} was {'really ' * (length * 9)}{word}.", label)
    for length, thing in enumerate(("film", "meal", "book", "trip"))
    for label, words in enumerate((("awful", "dull", "bad"), ("superb", "lovely", "good")))
    for word in words
]


def collate(rows):
    texts, labels = zip(*rows, strict=True)
    inputs = tokenizer(list(texts), padding=True, return_tensors="pt")
    return {**inputs, "labels": torch.tensor(labels)}


loader = torch.utils.data.DataLoader(
    examples, 6, shuffle=True, collate_fn=collate, num_workers=2, multiprocessing_context="fork"
)
losses = []
for _ in range(3):
    for batch in loader:
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())

weights = hashlib.sha256()
for parameter in model.parameters():
    weights.update(parameter.detach().numpy())
report = {"losses": losses, "weights": weights.hexdigest()}
print(json.dumps({**report, "peak": weir.max_memory_allocated("host")}))
