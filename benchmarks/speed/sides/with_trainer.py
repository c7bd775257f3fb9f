"""Hugging Face's Trainer, with dynamic padding. Its head reads the first piece, ours the mean."""

from typing import Any

import transformers

from benchmarks.speed.sides.race import BATCH_SIZE, ENCODER, ENCODER_RATE, Race


class Timer(transformers.TrainerCallback):
    def __init__(self, race: Race) -> None:
        self.race = race

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.race.stepped()

    def on_evaluate(self, *_: Any, metrics: dict[str, float], **__: Any) -> None:
        self.race.validated(metrics["eval_accuracy"])


def accuracy(found: Any) -> dict[str, float]:
    return {"accuracy": float((found.predictions.argmax(1) == found.label_ids).mean())}


def main(race: Race) -> None:
    transformers.set_seed(race.seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(ENCODER)
    names = sorted({row["label"] for row in race.rows("train")})
    train, valid = (
        [{**tokenizer(row["text"]), "label": names.index(row["label"])} for row in race.rows(name)]
        for name in ("train", "valid")
    )
    arguments = transformers.TrainingArguments(
        race.output,
        num_train_epochs=race.epochs,
        per_device_train_batch_size=BATCH_SIZE,
        per_device_eval_batch_size=BATCH_SIZE,
        learning_rate=ENCODER_RATE,
        warmup_steps=0.1,
        eval_strategy="epoch",
        save_strategy="no",
        use_cpu=True,
        seed=race.seed,
        **race.options,
    )
    transformers.Trainer(
        transformers.AutoModelForSequenceClassification.from_pretrained(ENCODER),
        arguments,
        train_dataset=train,
        eval_dataset=valid,
        processing_class=tokenizer,
        compute_metrics=accuracy,
        callbacks=[Timer(race)],
    ).train()


if __name__ == "__main__":
    main(race := Race.from_command_line())
    race.finish()
