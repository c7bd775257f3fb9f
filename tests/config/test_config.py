import json
from pathlib import Path

import jsonschema
import pytest
import yaml

from learningmachine import model_zoo
from learningmachine.config.document import parse_yaml
from learningmachine.config.loader import load_config
from tests.support import SAMPLES, write

FOUR_LINES = f"""\
problem: classification
data: {{train: {SAMPLES / "requests.tsv"}}}
inputs: [text]
target: intent
"""


def with_layers(*layers, problem="classification"):
    lines = "".join(f"  - {{{layer}}}\n" for layer in layers)
    return f"{FOUR_LINES.replace('classification', problem)}architecture:\n{lines}"


def test_scalars_are_those_of_yaml_1_2():
    parsed = parse_yaml("[1e-3, yes, no, on, 007, 1:30, true, null, '3', 2026-01-01]", "").value
    assert parsed == [0.001, "yes", "no", "on", "007", "1:30", True, None, "3", "2026-01-01"]


def test_json_and_yaml_mean_the_same():
    as_json = json.dumps(yaml.safe_load(FOUR_LINES), indent="\t")
    files = [
        ("a.yaml", FOUR_LINES),
        ("a.json", as_json),
        ("a.yml", "\ufeff" + FOUR_LINES.replace("\n", "\r\n")),
    ]
    first, *others = (load_config(write(*file)).as_json() for file in files)
    assert others == [first, first]


def test_paths_start_from_the_config_but_those_of_set_from_here():
    path = write("sub/model.yaml", FOUR_LINES.replace("{train", "{valid: v.tsv, train"))
    config = load_config(path, ["data.test=t.tsv"])
    expected = [Path(name).absolute() for name in ("sub/v.tsv", "t.tsv", "sub/runs/model")]
    assert [config.data.valid, config.data.test, config.output] == expected


@pytest.mark.parametrize(
    ("change", "template"),
    [
        ("target.multi_label=true", "ngram_linear_multi_label"),
        ("targets.intent.multi_label=true", "ngram_linear_multi_label"),
        ("targets.intent.problem=tagging", "cnn_bilstm_crf"),
        ("inputs.slots=null", "ngram_linear_pair"),
    ],
)
def test_the_default_template_follows_set_however_a_key_is_spelt(change, template):
    assert load_config(write("m.yaml", FOUR_LINES), [change]).template == template


@pytest.mark.parametrize("change", ["target.multi_label=true", "inputs.slots=null"])
def test_naming_ngram_linear_gives_the_default_for_any_linear_task(change):
    path = write("m.yaml", FOUR_LINES)
    named = load_config(path, [change, "template=ngram_linear"])
    assert named.as_json() == load_config(path, [change]).as_json()


def test_own_keys_win_over_the_template_and_set_wins_over_both():
    path = write("a.yaml", FOUR_LINES + "template: bilstm_max\ntraining: {epochs: 7, seed: 1}\n")
    config = load_config(
        path, ["training.seed=2", "architecture.features.dim=9", "inputs.text.min_count=3"]
    )
    training, text = config.training, config.inputs["text"]
    assert (training.epochs, training.seed, training.clip_grad_norm) == (7, 2, 5)
    assert (config.architecture[0].options["dim"], text.min_count, text.lowercase) == (9, 3, True)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(9))
MISTAKES = [
    (
        FOUR_LINES + "training:\n  epoch: 3\n",
        'a.yaml:6: training.epoch: unknown key. Did you mean "epochs"?',
    ),
    (FOUR_LINES + "epochs: 3\n", 'It belongs under "training".'),
    (FOUR_LINES + "target: x\n", 'a.yaml:5: "target" is repeated'),
    (
        FOUR_LINES + "training: {patience: 0}\n",
        "a.yaml:5: training.patience: expected a whole number (at least 1), or null",
    ),
    (FOUR_LINES + "training: {epochs: true}\n", "expected a whole number"),
    (FOUR_LINES + "training: {optimizer: {name: adam}}\n", 'Did you mean "Adam"?'),
    (FOUR_LINES + "training: {optimizer: {name: SGD, betas: [0, 0]}}\n", "unknown key for SGD"),
    (
        FOUR_LINES + "metrics: [acuracy]\n",
        'a.yaml:5: metrics: "acuracy" is no metric for classification',
    ),
    (FOUR_LINES + "template: textcnn\n", 'Did you mean "text_cnn"?'),
    (FOUR_LINES + "template: esim\n", "reads 2 texts, but the config has 1"),
    (FOUR_LINES.replace("[text]", "[text, intent]"), "both an input and a target"),
    (
        FOUR_LINES.replace("[text]", "{text: {type: number, lowercase: true}}"),
        "means nothing for number",
    ),
    (FOUR_LINES.replace("requests", "absent"), "a.yaml:2: data.train: there is no file"),
    (FOUR_LINES.replace("target: intent", ""), 'add the key "target"'),
    (FOUR_LINES.replace("[text]", "[text"), "a.yaml:3: this is not valid YAML"),
    ("", "a config is a mapping"),
    (ALIASES, "100,000 values at most"),
    ("[" * 5000, "32 levels deep at most"),
    ("#" * 1_000_001, "1,000,000 bytes at most"),
    (
        with_layers("layer: Embeding"),
        'a.yaml:6: architecture.0.layer: "Embeding" is not known. Did you mean',
    ),
    (with_layers("layer: Embedding, dims: 3"), 'unknown key for Embedding. Did you mean "dim"?'),
    (
        with_layers("id: words, layer: Embedding", "layer: Pool, input: word"),
        'a.yaml:7: architecture.1.input: nothing above is named "word". Did you mean "words"?',
    ),
    (
        with_layers("layer: Embedding", "id: a, layer: Conv, input: b", "id: b, layer: Conv"),
        "can hold no cycle",
    ),
    (with_layers("layer: Embedding", "id: a, layer: Conv, input: a"), "can hold no cycle"),
    (
        with_layers("layer: Embedding", "id: p, layer: Pool", "layer: CRF", problem="tagging"),
        'CRF needs a vector per token, but "p" gives one vector per text',
    ),
    (with_layers("layer: Embedding", "layer: Classifier"), "Put a Pool between them"),
    (with_layers("layer: Embedding", "layer: CRF"), "a classification target. Use Classifier."),
    (with_layers("layer: BiLSTM"), "Put a layer that reads it first, such as Embedding"),
    (with_layers("layer: Embedding", "layer: CharCNN"), 'nothing reads the layer "embedding"'),
    (
        with_layers("layer: Embedding", "layer: Conv, stride: 2", problem="tagging"),
        'a vector for each token of "text"',
    ),
    (with_layers("layer: Embedding", "id: a, layer: Conv", "reuse: a"), "its weights do not fit"),
    (
        with_layers("layer: Embedding", "layer: Transformer, num_heads: 3"),
        "3 heads cannot share 100",
    ),
    (with_layers("layer: Embedding", "layer: Recurrent, window: 2"), "need `kind: QRNN`"),
    (with_layers("layer: Embedding", "layer: Attention, hidden_dim: 2"), "dot has no `hidden_dim`"),
    (with_layers("layer: Embedding, binary: true"), "need a file of `vectors`"),
    (
        with_layers("layer: Embedding", "layer: Decoder, num_heads: 2", problem="seq2seq"),
        "needs `kind: transformer`",
    ),
    (with_layers("layer: NGramBag") + "training: {minimum_lr: 0.1}", "need `lr_decay`"),
    (with_layers("layer: Embedding", "layer: Linear, dim: 10000000000"), "Make this layer smaller"),
    (
        with_layers("layer: NGramBag", "layer: Classifier, loss: MSELoss"),
        "does not suit this target",
    ),
    (
        with_layers("layer: NGramBag", "layer: Classifier, class_weights: {musik: 2}"),
        'Did you mean "music"?',
    ),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES, ids=[message for _, message in MISTAKES])
def test_a_mistake_gets_one_message_and_nothing_is_written(refused, text, message):
    assert message in refused("train", "--conf", write("a.yaml", text))
    assert not Path("runs").exists()


def test_independent_mistakes_are_reported_together(refused):
    message = refused(
        "train",
        "--conf",
        write("a.yaml", FOUR_LINES + "trainig: {}\nmetrics: 3\n"),
        "--set",
        "data.formt=tsv",
    )
    assert len(message.splitlines()) == 3
    assert "--set: data.formt: unknown key" in message


def test_wiring_is_checked_before_data_is_read(refused):
    text = with_layers("layer: BiLSTM").replace("requests", "absent")
    assert "BiLSTM needs" in refused("train", "--conf", write("a.yaml", text))


@pytest.mark.slow
def test_the_printed_schema_is_valid_and_takes_every_template(cli):
    schema = json.loads(cli("schema").out)
    jsonschema.Draft202012Validator.check_schema(schema)
    validator = jsonschema.Draft202012Validator(schema)
    for path in model_zoo.templates():
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid(yaml.safe_load(with_layers("layer: Pool, dim: 3")))
