"""Small NeuronBlocks projects on the sample data."""

from pathlib import Path

import numpy as np

from tests.support import SAMPLES, read_tsv, weights, write

DIM = 12


def block(name, layer, inputs, **conf):
    return {"layer_id": name, "layer": layer, "conf": conf, "inputs": inputs.split()}


def shared(name, layer, inputs):
    return {"layer_id": name, "layer": layer, "inputs": inputs.split()}


def output(inputs, layer="Linear", name="out", **conf):
    if layer == "Linear":
        conf = {"hidden_dim": -1, "last_hidden_activation": False} | conf
    return block(name, layer, inputs, **conf) | {"output_layer_flag": True}


def loss(kind="CrossEntropyLoss", inputs="out label", **conf):
    return {"type": kind, "conf": conf, "inputs": inputs.split()}


def _table(problem):
    if problem == "sequence_tagging":
        table = read_tsv(SAMPLES / "requests.tsv")
        return table[["text", "slots"]].set_axis(["q_text", "label"], axis=1)
    if problem == "mrc":
        table = read_tsv(SAMPLES / "questions.tsv")[["question", "passage", "answer"]]
        starts = np.array(list(map(str.index, table.passage, table.answer)))
        table = table.assign(start_label=starts, end_label=starts + table.answer.str.len())
        return table.rename(columns={"question": "q_text", "passage": "passage_text"})
    table = read_tsv(SAMPLES / "pairs.tsv")[["first", "second", "relation"]]
    table = table.set_axis(["q_text", "a_text", "label"], axis=1)
    if problem == "regression":
        table["label"] = np.where(table.label == table.label[0], 0.9, 0.1)
    return table


def write_rows(name, table):
    return write(name, "".join("\t".join(map(str, row)) + "\n" for row in table.to_numpy()))


def project(*entries, problem="classification", rows=40, features=None, table=None, **sections):
    """Write data and conf.json, and return the config. The branches are the columns NAME_text."""
    table = _table(problem) if table is None else table
    write_rows("data/train.tsv", table[:rows])
    write_rows("data/dev.tsv", table[-20:-10])
    write_rows("data/test.tsv", table[-10:])
    texts = [column for column in table if column.endswith("_text")]
    branches = {column.split("_")[0]: [column] for column in texts}
    embedding = {"word": {"cols": texts, "dim": DIM}}
    for feature, keys in (features or {}).items():
        columns = [f"{name}_{feature}" for name in branches] if feature != "word" else texts
        embedding[feature] = embedding.get(feature, {}) | {"cols": columns} | keys
        for own, column in zip(branches.values(), columns, strict=True):
            own += [column] * (feature != "word")
    files = {"train": "train", "valid": "dev", "test": "test"}
    paths = {f"{key}_data_path": f"./data/{name}.tsv" for key, name in files.items()}
    config = {
        "tool_version": "1.1.0",
        "inputs": {
            "dataset_type": problem,
            "data_paths": paths,
            "file_header": {column: number for number, column in enumerate(table)},
            "model_inputs": branches,
            "target": ["start_label", "end_label", "answer"] if problem == "mrc" else ["label"],
        },
        "outputs": {"save_base_dir": "./models/m/", "model_name": "model.nb"},
        "training_params": {
            "optimizer": {"name": "Adam", "params": {"lr": 0.01}},
            "vocabulary": {"min_word_frequency": 1},
            "batch_size": 16,
            "max_epoch": 1,
        },
        "architecture": [{"layer": "Embedding", "conf": embedding}, *entries],
        "loss": {"losses": [loss("MSELoss" if problem == "regression" else "CrossEntropyLoss")]},
    }
    for key, own in sections.items():
        config[key] = config.get(key, {}) | own if isinstance(own, dict) else own
    write("configs/conf.json", config)
    return config


CONF = ("--conf_path", "configs/conf.json")
POOLED = [block("pq", "Pooling", "q"), shared("pa", "pq", "a"), block("both", "Concat2D", "pq pa")]
SIMPLE = [*POOLED, output("both")]


def parameters(folder="models/m", without=("q_word", "embedding")):
    """The number of parameters, apart from the word table."""
    return sum(
        array.size
        for name, array in weights(folder).items()
        if name.split(".")[0] not in without and "running_" not in name and "tracked" not in name
    )


def predicted(path="models/m/predict.tsv"):
    return [line.split("\t") for line in Path(path).read_text(encoding="utf-8").splitlines()]
