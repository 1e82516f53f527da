import pytest

from tests.trainers.scripts import ScriptedScorer


@pytest.fixture
def scorer():
    scripted = ScriptedScorer()
    with scripted.installed():
        yield scripted
