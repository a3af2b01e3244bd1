import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from e2am.analysis import stats


def test_welch_matches_scipy():
    a, b = [1.0, 1.4, 0.9], [2.0, 3.5, 2.2, 2.9]
    found = stats.welch((stats.spread(a), 3), (stats.spread(b), 4))
    oracle = scipy.stats.ttest_ind(a, b, equal_var=False)
    assert (found.p, found.low, found.high) == pytest.approx(
        (oracle.pvalue, *oracle.confidence_interval())
    )


def test_holm():
    assert stats.holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])


@given(st.lists(st.floats(0, 1), max_size=20))
def test_holm_lies_between_raw_and_bonferroni(raw):
    for p, adjusted in zip(raw, stats.holm(raw), strict=True):
        assert p <= adjusted <= min(1, p * len(raw))
