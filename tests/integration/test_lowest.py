"""Under `make test-lowest`, the bounds that are declared are the versions that are tested."""

import os
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.version import Version


@pytest.mark.skipif("E2AM_LOWEST" not in os.environ, reason="is for make test-lowest")
def test_each_lower_bound_is_what_is_installed():
    extras = [{"extra": extra} for extra in ("edge", "tensorboard")]
    requirements = map(Requirement, metadata.requires("e2am"))
    declared = {
        requirement.name: Version(bound.version)
        for requirement in requirements
        if not requirement.marker or any(map(requirement.marker.evaluate, extras))
        for bound in requirement.specifier
        if bound.operator == ">="
    }
    assert declared["torch"] == Version("2.6")
    assert {name: Version(metadata.version(name)) for name in declared} == declared
