import pytest
from hypothesis import given
from hypothesis import strategies as st

from e2am.common.errors import UserError
from e2am.overrides import arguments


@given(st.text("aZ09é日 /\\.-_'\"()[],=:#~", min_size=1).filter(lambda p: p[0] not in "'\""))
def test_any_path_reaches_hydra_as_typed(path):
    mended = arguments.quote_if_needed(f"data.root={path}", multirun=False)
    assert arguments.parse(mended).value() == path


def test_a_broken_list_gets_the_hint():
    with pytest.raises(UserError, match="quotes"):
        arguments.quote_if_needed("data.mean=[1,2", multirun=False)
