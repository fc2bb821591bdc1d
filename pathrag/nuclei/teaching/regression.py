"""The two regressions of a cell model. Unlabelled nuclei take part in both.

Their settings were chosen on train splits. Only the need for a limit on what an added class takes
was first seen on the test split of MoNuSAC.
"""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

from pathrag.nuclei.table import Floats
from pathrag.nuclei.teaching.classifier import FAMILIES, NO_FAMILY, Labels, Mask

_PENALTY = 0.04
_NETWORK_WORTH = 2.0
"""The network's word on a family counts as this many examples, besides what follows."""
_TOP_UP = 2.0
"""And as this many for each example that the family has fewer than the best shown one."""
_PREVALENCE = 0.5
"""Users click each class about as often. Examples count by their family's share to this power."""
_LEAST_CORRECTIONS, _LEAST_ALIKE = 3, 0.15
_RECALL_POWER = 1.3
"""With 2, precision and recall would count alike. A new class had better take too few."""
_SLIGHT = 0.01
"""Added to the share that is taken, or a cut that takes next to nothing would seem the purest."""
_MOST_UNPROVEN = 0.015
"""The mean share of a family's typed nuclei that all added classes may take without proof."""
_SIGNIFICANT = 0.02
"""Examples of a family are proof, if chance would so seldom leave as many of them untaken."""
_GAP_STEPS, _GAP_GROWTH, _MOST_BY_GAP = 15, 1.25, 0.5
"""So is a gap: a cut so many steps lower takes hardly more, and half of the family is left."""
_FEW = 30
"""Added to a family's size, since the share of a handful says little."""
_AGAINST = 10.0
"""The other nuclei together count as this many times an added class's examples."""
_SHARPNESS = 8.0
_ADDED_OFFSETS = np.array([0, -5], np.float32)
"""So that a nucleus which is like nothing that was seen is of no added class."""


@dataclass(frozen=True)
class Problem:
    """Rows for the examples, and then for a sample of all nuclei."""

    features: Floats
    """The kernel is their dot product."""
    prior: Floats
    """The network's log probabilities."""
    labels: Labels
    """Of the examples only."""
    families: Labels
    """Of the added classes."""

    def logits(self, weights: Floats) -> Floats:
        """(rows, classes)."""
        logits = self.features @ weights
        logits[:, :FAMILIES] += self.prior
        return logits

    def solve(self, worth: Floats) -> Floats:
        """The weights (features, classes), where each example counts as its `worth`."""
        labels = self.labels
        family_of = np.concatenate([np.arange(FAMILIES), self.families])[labels]
        weights = np.zeros((self.features.shape[1], FAMILIES + len(self.families)), np.float32)
        if (shown := worth[:, None] * _one_hot(family_of)).any():
            targets = self._family_targets(shown)
            weights[:, :FAMILIES] = _regression(self.features, self.prior, targets)
        logits = self.logits(weights)
        for added, family in enumerate(self.families, FAMILIES):
            own, rest = worth * (labels == added), _within(logits, family)[len(labels) :]
            rivals = worth * (labels != added) * ((family_of == family) | (family == NO_FAMILY))
            if own.any():
                against = np.concatenate([rivals, rest * own.sum() / max(rest.sum(), 1)])
                against *= _AGAINST * own.sum() / max(against.sum(), 1e-6)
                targets = np.column_stack([against, np.pad(own, (0, len(rest)))])
                fitted = _regression(self.features, _ADDED_OFFSETS, targets)
                weights[:, added] = fitted[:, 1] - fitted[:, 0]
        return weights

    def threshold(
        self, added: int, logits: Floats, left_out: Floats, lift: float, typed: Mask | None
    ) -> tuple[float, float]:
        """The score from which a nucleus is of an added class, and the factor that makes logits.

        Nobody says how common the class is. But precision is in proportion to recall over the
        share of all nuclei that is taken, so the best balance can be found without knowing.
        The class is expected to score as its examples did when `left_out`, less `lift`.
        The sample's `typed` nuclei are taken only if that is harmless. With None, they are not
        spared, and most of the examples must be taken.
        """
        labels, count = self.labels, len(self.labels)
        within, scores = _within(logits, self.families[added - FAMILIES]), logits[:, added]
        held = np.where(np.isnan(left_out[:, added]), scores[:count], left_out[:, added])
        own = held[labels == added] - lift
        spread = max(float(own.std()), 0.25)
        cuts = own.mean() + spread * np.arange(-4, -0.35 if typed is None else 2, 0.1)
        recall, rest = scipy.special.ndtr((own.mean() - cuts) / spread), within[count:]
        taken = (rest @ (scores[count:, None] > cuts) + recall) / (rest.sum() + 1)
        spared = np.ones(len(cuts))
        for rival in np.setdiff1d(labels, added):
            mistaken = (within[:count, None] * (held[:, None] > cuts))[labels == rival]
            spared = np.minimum(spared, 1 - mistaken.sum(axis=0) / (len(mistaken) + 1))
        merit = recall**_RECALL_POWER * spared / (taken + _SLIGHT)
        if typed is not None:
            # Even where the examples score no higher than other nuclei, some cut takes few enough.
            cuts, merit = np.append(cuts, max(cuts[-1], scores.max())), np.append(merit, 1e-9)
            merit *= self._is_harmless(cuts, scores[count:], held, within, typed)
        cut = cuts[merit.argmax()]
        return float(cut), _SHARPNESS / spread

    def _is_harmless(
        self, cuts: Floats, scores: Floats, held: Floats, within: Floats, typed: Mask
    ) -> Mask:
        """For each cut on the sample's `scores`, whether the families can spare what it takes.

        Examples of one class alone cannot show that the nuclei like them are of that class too.
        """
        count, shown = len(self.labels), _one_hot(self.labels)
        own = _one_hot(self.prior[count:].argmax(axis=1)) & typed[:, None]
        taken = (own.T * within[count:]) @ (scores[:, None] > cuts)
        shares = taken / (own.sum(axis=0)[:, None] + _FEW)
        mistaken = shown.T.astype(int) @ ((held[:, None] > cuts) & (within[:count, None] > 0.5))
        proven = scipy.special.bdtr(mistaken, shown.sum(axis=0)[:, None], shares) < _SIGNIFICANT
        lower = np.pad(shares, [(0, 0), (_GAP_STEPS, 0)], constant_values=1)[:, : len(cuts)]
        proven |= (lower <= _GAP_GROWTH * shares) & (lower <= _MOST_BY_GAP)
        return np.asarray((shares * ~proven).mean(axis=0) * len(self.families) <= _MOST_UNPROVEN)

    def _family_targets(self, shown: Floats) -> Floats:
        """`shown`, and then the sample under the network's types, which holds the rest in place."""
        count, counts = len(shown), shown.sum(axis=0)
        said, best = scipy.special.softmax(self.prior[count:], axis=1), self.prior.argmax(axis=1)
        shares = (said.sum(axis=0) + 1) / (len(said) + FAMILIES)
        mistaken = shown.T @ _one_hot(best[:count]) * (1 - np.eye(FAMILIES))
        # Corrections in both directions are the network's scatter, picked out, and not its bias.
        both_ways = np.minimum(mistaken, mistaken.T).sum() ** 2 / counts.sum()
        due = _NETWORK_WORTH + _TOP_UP * (counts.max() - counts) + both_ways
        sample = said * (said @ (due / shares))[:, None] / max(len(said), 1)
        # Where the corrections go one way, the network is not trusted on nuclei that are like them.
        for family, taken_for in np.argwhere(mistaken > mistaken.T):
            own = self.features[:count][(shown[:, family] > 0) & (best[:count] == taken_for)]
            if len(own) >= _LEAST_CORRECTIONS:
                among = (own @ own.sum(axis=0) - np.square(own).sum(axis=1)) / (len(own) - 1)
                alike = self.features[count:] @ own.mean(axis=0) >= np.quantile(among, _LEAST_ALIKE)
                doubt = (mistaken - mistaken.T)[family, taken_for] / counts[family]
                sample[alike & (best[count:] == taken_for)] *= 1 - doubt
        return np.concatenate([shown * (shares * FAMILIES) ** _PREVALENCE, sample])


def _one_hot(families: Labels) -> NDArray[np.bool_]:
    return np.asarray(families[:, None] == np.arange(FAMILIES))


def _within(logits: Floats, family: int) -> Floats:
    """That each nucleus is one of those from which a class of this family takes its share."""
    if family == NO_FAMILY:
        return np.ones(len(logits), np.float32)
    return np.asarray(scipy.special.softmax(logits[:, :FAMILIES], axis=1)[:, family])


def _regression(features: Floats, offsets: Floats, targets: Floats) -> Floats:
    """The weights of a ridge multinomial regression. `targets` are weighted counts of classes."""
    shape, totals = (features.shape[1], targets.shape[1]), targets.sum(axis=1, keepdims=True)

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logs = scipy.special.log_softmax(
            offsets + features @ flat.reshape(shape).astype(np.float32), axis=1
        )
        slope = features.T @ (np.exp(logs) * totals - targets).astype(np.float32)
        value = _PENALTY / 2 * flat @ flat - (targets * logs).sum(dtype=float)
        return value, slope.ravel() + _PENALTY * flat

    start, options = np.zeros(shape).ravel(), {"maxiter": 100, "ftol": 1e-5}
    found = scipy.optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options=options)
    return np.asarray(found.x.reshape(shape), np.float32)
