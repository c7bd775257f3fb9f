"""Layers that reduce positions."""

from learningmachine.layers.layer import Layer
from learningmachine.layers.parts.pooling import PoolKind, pool
from learningmachine.layers.specs import Seq, Vector
from learningmachine.layers.value import Value
from learningmachine.registry import LAYERS


@LAYERS.register("Pool")
class Pool(Layer):
    """Reduce a text's tokens to one vector.

    Args:
        kind: How each feature is reduced.
    """

    def __init__(self, x: Seq, /, *, kind: PoolKind = "max") -> None:
        super().__init__(Vector(x.width))
        self.kind = kind

    def forward(self, x: Value) -> Value:
        return Value(pool(x, self.kind))
