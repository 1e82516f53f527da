"""Has a model behind an OpenAI-compatible server play episodes, and writes them to a run folder."""
