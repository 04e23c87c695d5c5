"""Comparing what two random procedures draw."""

import numpy as np


def assert_same_distribution(ours, theirs):
    """Kolmogorov and Smirnov's test on each column. Equal distributions fail it about once in a million columns."""
    ours, theirs = (np.array(rows, np.float64).reshape(len(rows), -1) for rows in (ours, theirs))
    assert ours.shape[1] == theirs.shape[1]
    limit = 2.7 * np.sqrt(1 / len(ours) + 1 / len(theirs))
    for column, (one, other) in enumerate(zip(np.sort(ours.T), np.sort(theirs.T), strict=True)):
        points = np.concatenate([one, other])
        shares = [np.searchsorted(values, points, "right") / len(values) for values in (one, other)]
        assert np.abs(shares[0] - shares[1]).max() < limit, f"column {column}"
