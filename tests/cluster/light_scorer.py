from agent_env.sandbox.host.scorer import SandboxScorer
from tests.rigs import light_image


class LightScorer(SandboxScorer):
    """Has its actor use the tests' Docker image."""

    def __init__(self, *options):
        light_image.use(setattr)
        super().__init__(*options)
