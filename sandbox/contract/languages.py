"""The languages that an episode can ask for. Imports no torch."""

from dataclasses import dataclass
from importlib.metadata import Distribution, distributions

from agent_env.records import Language
from agent_env.sandbox.contract.builds import LOAD_INLINE


@dataclass(frozen=True)
class LanguageSpec:
    title: str
    backend: str
    packages: tuple[str, ...] = ()
    """Any one of these distributions provides it, and pip installs the first. With none, nvcc is enough."""

    def installed(self) -> Distribution | None:
        return next((each for name in self.packages for each in distributions(name=name)), None)


LANGUAGES: dict[Language, LanguageSpec] = {
    "cuda": LanguageSpec("CUDA", LOAD_INLINE),
    # Nightly builds of torch bring it under another name.
    "triton": LanguageSpec("Triton", "triton", ("triton", "pytorch-triton")),
    "cutlass": LanguageSpec("CUTLASS and CuTe C++", LOAD_INLINE, ("nvidia-cutlass",)),
    "tilelang": LanguageSpec("TileLang", "tilelang", ("tilelang",)),
    "cute_dsl": LanguageSpec("CuTe DSL", "cute_dsl", ("nvidia-cutlass-dsl",)),
}


def counts_as_own(backend: str, language: Language | None) -> bool:
    return language is None or LANGUAGES[language].backend == backend
