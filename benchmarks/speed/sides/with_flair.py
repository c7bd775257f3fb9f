"""Flair. Its document LSTM keeps the final states, and its tagger spells with an LSTM."""

from typing import Any

import flair
import torch
from flair import embeddings
from flair.data import Corpus, Dictionary, Sentence, get_spans_from_bio
from flair.models import SequenceTagger, TextClassifier
from flair.trainers import ModelTrainer
from flair.trainers.plugins import MetricRecord, TrainerPlugin

from benchmarks.speed.sides.race import (
    BATCH_SIZE,
    RATE,
    Race,
    Row,
    read_rows,
    tokens_of,
    write_rows,
)


def sentence_of(job: str, row: Row) -> Sentence:
    sentence = Sentence(tokens_of(job, row["text"]))
    if "label" in row and job == "ner":
        for places, _, name in get_spans_from_bio(row["label"].split()):
            sentence[places[0] : places[-1] + 1].add_label("label", name)
    elif "label" in row:
        sentence.add_label("label", row["label"])
    return sentence


def model_of(job: str, corpus: Corpus) -> Any:
    labels = corpus.make_label_dictionary("label", add_unk=False)
    width = 100 if job == "ner" else 300
    words = embeddings.OneHotEmbeddings.from_corpus(corpus, min_freq=1, embedding_length=width)
    if job == "ner":
        alphabet = Dictionary()
        for character in sorted({c for sentence in corpus.train for c in sentence.text}):
            alphabet.add_item(character)
        both = embeddings.StackedEmbeddings([words, embeddings.CharacterEmbeddings(alphabet, 30)])
        return SequenceTagger(
            both, labels, "label", hidden_size=200, tag_format="BIO", reproject_embeddings=False
        )
    if job == "cnn":
        text = embeddings.DocumentCNNEmbeddings([words], reproject_words=False)
    else:
        text = embeddings.DocumentRNNEmbeddings(
            [words], 128, reproject_words=False, bidirectional=True, dropout=0, rnn_type="LSTM"
        )
    return TextClassifier(text, "label", label_dictionary=labels)


class Timer(TrainerPlugin):
    def __init__(self, race: Race) -> None:
        super().__init__()
        self.race = race

    @TrainerPlugin.hook
    def after_training_batch(self, **_: Any) -> None:
        self.race.stepped()

    @TrainerPlugin.hook
    def metric_recorded(self, record: MetricRecord) -> None:
        if tuple(record.name) == ("dev", "score"):
            self.race.validated(record.value)


def main(race: Race) -> None:
    flair.set_seed(race.seed)
    train, valid = ([sentence_of(race.job, r) for r in race.rows(n)] for n in ("train", "valid"))
    corpus = Corpus(train, valid, sample_missing_splits=False)
    model = model_of(race.job, corpus)
    ModelTrainer(model, corpus).train(
        race.output,
        learning_rate=RATE,
        mini_batch_size=BATCH_SIZE,
        max_epochs=race.epochs,
        optimizer=torch.optim.Adam,
        embeddings_storage_mode="none",
        plugins=[Timer(race)],
    )

    def predict(rows: list[Row]) -> list[Row]:
        sentences = [sentence_of(race.job, row) for row in rows]
        model.predict(sentences, mini_batch_size=128)
        answers = (" ".join(label.shortstring for label in s.labels) for s in sentences)
        return [row | {"prediction": answer} for row, answer in zip(rows, answers, strict=True)]

    race.time_predictions(
        lambda source, out: write_rows(out, predict(read_rows(source))), lambda row: predict([row])
    )


if __name__ == "__main__":
    main(race := Race.from_command_line())
    race.finish()
