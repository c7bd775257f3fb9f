"""Categories and numbers beside the text."""

import torch
from torch import Tensor, nn

from learningmachine.data.text.vocabulary import RESERVED
from learningmachine.data.views.side import CategoryIds, ScaledNumbers
from learningmachine.layers.layer import Layer, NamedAxes
from learningmachine.layers.parts.noise import Forget
from learningmachine.layers.parts.products import Dense
from learningmachine.layers.parts.table import Table
from learningmachine.layers.specs import Category, Number, Vector
from learningmachine.layers.value import Value
from learningmachine.options import Count, NonNegativeFloat, PositiveInt
from learningmachine.registry import LAYERS


@LAYERS.register("Categories")
class Categories(Layer):
    """Look up a learnt vector for the value of each category input, and put them side by side.

    Args:
        dim: Features per input.
        value_dropout: As an Embedding's `word_dropout`. It trains the vector of unseen values.
    """

    def __init__(
        self,
        first: Category,
        /,
        *others: Category,
        dim: PositiveInt = 16,
        value_dropout: NonNegativeFloat = 1.0,
    ) -> None:
        view = first.request(CategoryIds(1 + len(others)))
        super().__init__(Vector(dim * view.columns))
        self._known = view.vocabularies
        counts = [[0] * RESERVED + list(column.values()) for column in view.state["counts"]]
        self.tables = nn.ModuleList(Table(len(column), dim) for column in counts)
        self.forgets = nn.ModuleList(Forget(column, value_dropout) for column in counts)

    def named_axes(self) -> NamedAxes:
        return {f"tables.{n}.weight": [known.names] for n, known in enumerate(self._known)}

    def forward(self, ids: Tensor) -> Value:
        columns = zip(self.tables, self.forgets, ids.unbind(1), strict=True)
        return Value(torch.cat([table(forget(column)) for table, forget, column in columns], 1))


@LAYERS.register("Numbers")
class Numbers(Layer):
    """Give each number input in units of its spread, and whether it is missing.

    Args:
        dim: Further features that are learnt from those, so that an effect need not be linear.
    """

    def __init__(self, first: Number, /, *others: Number, dim: Count = 16) -> None:
        width = 2 * first.request(ScaledNumbers(1 + len(others))).columns
        super().__init__(Vector(width + dim))
        self.curves = nn.Sequential(Dense(width, dim), nn.ReLU()) if dim else None

    def forward(self, features: Tensor) -> Value:
        return Value(torch.cat([features, self.curves(features)], 1) if self.curves else features)
