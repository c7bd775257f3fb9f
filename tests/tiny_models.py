"""Tiny Hugging Face models with random weights, built on the spot."""

import functools
import tempfile
from pathlib import Path

import torch
import transformers
from tokenizers import (
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

from learningmachine.config.loader import load_config
from tests.support import SAMPLES

_FOLDER = tempfile.TemporaryDirectory()
_MARKS = ["<pad>", "</s>", "<unk>", "<s>"]
_SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
_ENCODER = _SIZES | {"intermediate_size": 32, "max_position_embeddings": 34}
_MORE_MARKS = ["bos_token_id", "cls_token_id", "sep_token_id"]
_ONE, _PAIR = "<s> $A </s>", "<s> $A </s> $B:1 </s>:1"

# For each: the kind of pieces, the marks around one text and a pair, and the model's settings.
_KINDS = {
    "bert": ("WordPiece", _ONE, _PAIR, _ENCODER),
    "roberta": ("BPE", _ONE, "<s> $A </s> </s> $B </s>", _ENCODER | {"type_vocab_size": 1}),
    "xlm-roberta": ("Unigram", _ONE, "<s> $A </s> </s> $B </s>", _ENCODER),
    "modernbert": ("BPE", _ONE, _PAIR, _ENCODER | dict.fromkeys(_MORE_MARKS, 1)),
    "llama": ("BPE", "$A", "$A $B", _ENCODER | {"num_key_value_heads": 1}),
    "t5": (
        "Unigram",
        "$A </s>",
        "$A </s> $B </s>",
        _SIZES | {"d_ff": 32, "d_kv": 8, "num_decoder_layers": 2},
    ),
    "bart": (
        "BPE",
        _ONE,
        "<s> $A </s> </s> $B </s>",
        {
            "d_model": 16,
            "encoder_layers": 1,
            "decoder_layers": 2,
            "encoder_ffn_dim": 32,
            "decoder_ffn_dim": 32,
        },
    ),
}
ENCODERS, WRITERS = ["bert", "roberta", "xlm-roberta"], ["t5", "bart"]
PIPELINES = ["bert", "roberta", "xlm-roberta", "modernbert", "t5"]
SENTENCES = [
    "Hello, world! It's a well-known fact (isn't it?) that $3.50 buys café au lait.",
    '"Wait..." said Dr. Lee of the U.S.; see https://example.org/a_b, at 9:30.',
    "我们在北京的图书馆看书，然后去吃晚饭。",
    "東京駅から新幹線に乗って、京都へ行きました。",
    "วันนี้อากาศดีมาก ฉันอยากไปเที่ยวทะเลกับเพื่อน",
]


@functools.cache
def tiny_model(kind="bert"):
    """The folder of a model and its tokenizer."""
    pieces, one, pair, settings = _KINDS[kind]
    tokenizer, folder = _tokenizer(pieces), Path(_FOLDER.name, kind)
    marks = [(mark, number) for number, mark in enumerate(_MARKS)]
    tokenizer.post_processor = processors.TemplateProcessing(one, pair, marks)
    named = dict(zip(["pad_token", "eos_token", "unk_token", "bos_token"], _MARKS, strict=True))
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named).save_pretrained(
        folder
    )
    ids = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, vocab_size=500, **ids, **settings)
    auto = transformers.AutoModelForSeq2SeqLM if kind in WRITERS else transformers.AutoModel
    with torch.random.fork_rng():
        torch.manual_seed(0)
        auto.from_config(config).save_pretrained(folder)
    return folder


def _tokenizer(pieces):
    options = {"vocab_size": 500, "special_tokens": _MARKS, "show_progress": False}
    if pieces == "WordPiece":
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer, trainer = (
            pre_tokenizers.BertPreTokenizer(),
            trainers.WordPieceTrainer(**options),
        )
    elif pieces == "BPE":
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.ByteLevel(False),
            decoders.ByteLevel(),
        )
        trainer = trainers.BpeTrainer(
            initial_alphabet=pre_tokenizers.ByteLevel.alphabet(), **options
        )
    else:
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.pre_tokenizer, tokenizer.decoder = (
            pre_tokenizers.Metaspace(),
            decoders.Metaspace(),
        )
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    tokenizer.train([str(SAMPLES / name) for name in ("requests.tsv", "dates.tsv")], trainer)
    return tokenizer


@functools.cache
def tiny_tokenizer(kind):
    """A folder with no weights, whose tokenizer is built as the real one of its kind is."""
    folder = Path(_FOLDER.name, f"{kind}-tokenizer")
    options = {"vocab_size": 450, "special_tokens": _MARKS, "show_progress": False}
    one, pair = _KINDS.get(kind, _KINDS["bert"])[1:3]
    if kind == "bert":
        tokenizer = Tokenizer(models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    elif kind in ("roberta", "modernbert"):
        tokenizer = Tokenizer(models.BPE())
        tokenizer.normalizer = normalizers.NFC() if kind == "modernbert" else None
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **options)
    else:  # the two normalizers stand for SentencePiece's compiled table
        tokenizer = Tokenizer(models.Unigram())
        tokenizer.normalizer = normalizers.Sequence([normalizers.Nmt(), normalizers.NFKC()])
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
        )
        trainer = trainers.UnigramTrainer(unk_token="<unk>", **options)
    known = SENTENCES[:2] if kind == "t5" else SENTENCES  # to T5, a whole phrase can be unknown
    parts = [text[start : start + 6] for text in known for start in range(0, len(text), 2)]
    tokenizer.train_from_iterator(known + parts, trainer)
    if kind == "modernbert":
        tokenizer.add_tokens(["  "])
    tokenizer.post_processor = (
        processors.RobertaProcessing(("</s>", 1), ("<s>", 3), add_prefix_space=False)
        if kind == "roberta"
        else processors.TemplateProcessing(one, pair, [("<s>", 3), ("</s>", 1)])
    )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>"
    ).save_pretrained(folder)
    transformers.AutoConfig.for_model("bert").save_pretrained(folder)
    return folder


def without_downloads(template):
    """Overrides that put a tiny model in the place of a template's."""
    if template.parent.name != "pretrained":
        return []
    number = [entry.layer for entry in load_config(template).architecture].index("Pretrained")
    return [
        f"architecture.{number}.model={tiny_model('t5' if 'seq2seq' in template.stem else 'bert')}"
    ]
