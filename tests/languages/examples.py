"""The example solutions in other languages than plain CUDA, and their planted mistakes."""

import tomllib
from pathlib import Path

import pytest

from agent_env.sandbox.contract.languages import LANGUAGES
from tests.kernels import ROOT

MISTAKES = tomllib.loads(Path(__file__).with_name("mistakes.toml").read_text())
EXAMPLES = {(path.parent.name, path.stem): path for path in sorted(ROOT.glob("examples/languages/*/*.py"))}


def needs(language):
    installed = LANGUAGES[language].installed()
    return pytest.mark.skipif(not installed, reason=f"no {language}: `make test-languages` installs it")


def with_its_mistake(language, name):
    return EXAMPLES[language, name].read_text().replace(*MISTAKES[language][name])
