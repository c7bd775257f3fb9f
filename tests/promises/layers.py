"""What a stored model relies on in each layer, without a model folder for each."""

import zlib
from unittest import mock

import numpy as np
import torch

from learningmachine.data.text import rare_words
from tests.layers.test_every_layer import CASES, ROWS, Built

BY_NAME = {
    " ".join([name, "+".join(inputs), str(options), problem.__name__ if problem else ""]): case
    for case in CASES
    for name, inputs, options, problem in [case]
    if not name.startswith("Pretrained")  # their tokenizers are made anew; whole models pin them
}


def record_of(case):
    """The tested layer's weights, the arrays that an export's graph takes, and the rows' losses.

    Each weight is drawn from its name, so the losses change only if the arithmetic does.
    """
    # A stored model brings its vocabularies. Those of the records spell out every word.
    with mock.patch.multiple(rare_words, FEWEST_TEXTS=1, FEWEST_TEXTS_OF_A_RUN=1):
        built = Built(case)
    for name, parameter in built.network.named_parameters():
        random = np.random.RandomState(zlib.crc32(name.encode()))  # whose stream NumPy keeps
        parameter.data = torch.tensor(random.uniform(-0.3, 0.3, parameter.shape)).float()
    built.network.eval()
    weights = built.network.layer("tested").state_dict()
    arrays = built.examples.batch(np.arange(len(ROWS))).inputs.get("tested", {})
    return {
        "weights": {name: list(tensor.shape) for name, tensor in weights.items()},
        "reads": {name: f"{array.dtype} {array.ndim}" for name, array in arrays.items()},
        "losses": [float(f"{loss:.6}") for loss in built.losses().tolist()],
    }
