import pandas as pd
import pytest

from learningmachine import LearningMachine
from learningmachine.config.loader import load_config
from tests.support import SAMPLES, config_for, sample, trained
from tests.tiny_models import tiny_model


@pytest.fixture(scope="session")
def models(tmp_path_factory, classifier, tagger):
    """The run folders of a linear model, the default, a network, a tagger and an encoder."""
    folders = {"network": classifier, "tagger": tagger}
    folders |= {name: tmp_path_factory.mktemp(name) for name in ("linear", "default", "encoder")}
    trained("classification", template="linear", output=folders["linear"])
    keys = {key: config_for("classification")[key] for key in ("problem", "inputs", "target")}
    keys |= {"data": {"train": SAMPLES / "requests.tsv"}, "output": folders["default"]}
    assert load_config(keys).template == "ngram_linear"
    LearningMachine(keys).train()
    layers = [{"layer": "Pretrained", "model": tiny_model()}]
    trained("classification", architecture=layers, output=folders["encoder"])
    return folders


@pytest.fixture
def rows():
    """Texts with an id each, among them empty, missing and repeated ones."""
    texts = [
        *sample("classification").text[:60],
        "",
        None,
        "你好 😀",
        " ",
        "Play jazz, please!",
    ] * 2
    return pd.DataFrame({"id": range(len(texts)), "text": pd.Series(texts, dtype=object)})
