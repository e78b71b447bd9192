"""What a decode step costs, learned from the inter-token latency that a load brings about.

The latency is a sum of terms, each a positive weight times a measure of the load. A Kalman filter
follows the weights' logarithms, so nothing here has a unit or suits only one engine. Under steady
traffic the terms cannot be told apart. The filter knows that, and says so when the mix changes.
"""

import math
from dataclasses import dataclass
from operator import mul
from typing import Self

Vector = tuple[float, ...]

_FIRST_DOUBT = 1.0
"""The variance of a weight's logarithm before anything is known of it."""
_RECALLED_DOUBT = 0.1
_OWN_DRIFT = 0.001
_COMMON_DRIFT = 0.0003
"""Variances gained with each observation: engines and traffic change."""
_OUTLIER = 3.0


@dataclass(frozen=True, slots=True)
class Cost:
    weights: Vector
    doubt: tuple[Vector, ...]
    """The covariance of the weights' logarithms."""

    @classmethod
    def guess(cls, terms: Vector, seconds: float, shares: Vector) -> Self:
        """From one observation, of which each term is taken to explain its share."""
        whole = sum(share for share, term in zip(shares, terms, strict=True) if term)
        weights = tuple(
            seconds * share / whole / term if term else 0.0
            for share, term in zip(shares, terms, strict=True)
        )
        return cls(weights, _diagonal(len(terms), _FIRST_DOUBT))

    @classmethod
    def recall(cls, weights: Vector) -> Self:
        return cls(weights, _diagonal(len(weights), _RECALLED_DOUBT))

    def covers(self, terms: Vector) -> bool:
        """Whether each term has a weight. One that was absent from the guess has none."""
        return all(weight or not term for weight, term in zip(self.weights, terms, strict=True))

    def seconds(self, terms: Vector) -> float:
        return _dot(self.weights, terms)

    def error(self, terms: Vector) -> float:
        """The standard error of `seconds`, as a share of it."""
        shares = self._shares(terms)
        return math.sqrt(max(_dot(shares, tuple(_dot(row, shares) for row in self.doubt)), 0))

    def learn(self, terms: Vector, seconds: float, noise: float) -> "Cost":
        """`noise` is the standard error of `seconds`, as a share of it."""
        shares = self._shares(terms)
        doubt = tuple(
            tuple(
                value + _COMMON_DRIFT + _OWN_DRIFT * (i == j and value < _FIRST_DOUBT)
                for j, value in enumerate(row)
            )
            for i, row in enumerate(self.doubt)
        )
        pull = tuple(_dot(row, shares) for row in doubt)
        variance = _dot(shares, pull) + noise**2
        bound = _OUTLIER * math.sqrt(variance)
        surprise = max(-bound, min(math.log(seconds / self.seconds(terms)), bound))
        return Cost(
            tuple(
                weight * math.exp(surprise * p / variance)
                for weight, p in zip(self.weights, pull, strict=True)
            ),
            tuple(
                tuple(value - p * q / variance for value, q in zip(row, pull, strict=True))
                for row, p in zip(doubt, pull, strict=True)
            ),
        )

    def _shares(self, terms: Vector) -> Vector:
        whole = self.seconds(terms)
        return tuple(w * term / whole for w, term in zip(self.weights, terms, strict=True))


def _dot(left: Vector, right: Vector) -> float:
    return float(sum(map(mul, left, right)))


def _diagonal(size: int, value: float) -> tuple[Vector, ...]:
    return tuple(tuple(value * (i == j) for j in range(size)) for i in range(size))
