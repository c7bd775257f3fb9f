"""SetFit on the encoder that `few_shot` has, with its paper's 20 rounds of pairs and one epoch."""

import sys

import pandas as pd
from datasets import Dataset
from setfit import SetFitModel, Trainer, TrainingArguments


def accuracy(train: str, test: str, scratch: str) -> float:
    rows, scored = pd.read_csv(train), pd.read_csv(test, sep="\t")
    model = SetFitModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    settings = TrainingArguments(scratch, batch_size=16, num_iterations=20, save_strategy="no")
    pairs = Dataset.from_pandas(rows.rename(columns={"category": "label"}))
    Trainer(model=model, args=settings, train_dataset=pairs).train()
    return float((model.predict(list(scored["text"])) == scored["category"]).mean())


if __name__ == "__main__":
    print(accuracy(*sys.argv[1:]))
