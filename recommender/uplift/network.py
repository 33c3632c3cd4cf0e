"""Define a small neural network f(x, arm), trained by Adam. scikit-learn's takes no loss over pairs of rows."""

from itertools import pairwise

import numpy as np

from recommender.uplift.columns import Floats

HIDDEN = (48, 24)
RATE = 0.004
DECAY = 0.2

# The two outputs are what the arms share and how they differ. The second is scaled down, and so learns more slowly.
_TO_ARMS = np.array([[1, 1], [-0.25, 0.25]], np.float32)


class Network:
    """A network maps a row of `width` numbers to an output for each arm."""

    def __init__(self, width: int, start: Floats, rng: np.random.Generator) -> None:
        """Make a network that gives every row `start` (2,): the control arm's output, and the treated one's."""
        self._shapes = [(inputs + 1, outputs) for inputs, outputs in pairwise((width, *HIDDEN, 2))]
        self._start = start.astype(np.float32)
        layers = [rng.normal(0, shape[0] ** -0.5, shape) for shape in self._shapes]
        layers[-1][:] = 0
        self.weights = np.concatenate([layer.ravel() for layer in layers]).astype(np.float32)
        self._mean, self._square, self._steps = np.zeros_like(self.weights), np.zeros_like(self.weights), 0

    def forward(self, matrix: Floats) -> tuple[Floats, list[Floats]]:
        """Return the outputs (rows, 2) for `matrix` (rows, width), and each layer's input."""
        *hidden, last = self._layers()
        inputs = [matrix]
        for layer in hidden:
            inputs.append(np.maximum(inputs[-1] @ layer[:-1] + layer[-1], 0))
        return (inputs[-1] @ last[:-1] + last[-1]) @ _TO_ARMS + self._start, inputs

    def gradient(self, inputs: list[Floats], slopes: Floats) -> Floats:
        """Return a loss's gradient in the weights, given the inputs from `forward` and its slopes (rows, 2)."""
        slopes = slopes.astype(self.weights.dtype) @ _TO_ARMS.T
        parts: list[Floats] = []
        for layer, below in zip(self._layers()[::-1], inputs[::-1], strict=True):
            parts = [(below.T @ slopes).ravel(), slopes.sum(0), *parts]
            slopes = (slopes @ layer[:-1].T) * (below > 0)
        return np.concatenate(parts)

    def step(self, gradient: Floats) -> None:
        """Take one step of Adam with weight decay. `gradient` has the shape of `weights`."""
        self._steps += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.001 * (gradient**2 - self._square)
        mean, square = self._mean / (1 - 0.9**self._steps), self._square / (1 - 0.999**self._steps)
        self.weights -= RATE * (mean / (np.sqrt(square) + 1e-8) + DECAY * self.weights)

    def _layers(self) -> list[Floats]:
        """Return each layer as a view of the weights. A layer's last row is its bias."""
        layers, start = [], 0
        for inputs, outputs in self._shapes:
            layers.append(self.weights[start : start + inputs * outputs].reshape(inputs, outputs))
            start += inputs * outputs
        return layers
