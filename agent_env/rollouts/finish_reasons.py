"""The values of `finish_reason` that are known to be the model's doing. Any other is the server's failure."""

STOPPED = frozenset(
    {
        *("stop", "tool_calls", "function_call"),
        *("eos", "eos_token", "stop_sequence"),  # Together and TGI
        *("end_turn", "tool_use"),  # gateways that pass on Anthropic's words
    }
)
CUT = frozenset(
    {
        *("length", "max_tokens", "model_context_window_exceeded"),
        "model_length",  # Mistral
        "repetition",  # vLLM ends a reply that is stuck in a loop, which must not be a way out of a 0
    }
)
# Gemini gives an empty reply, and counts no tokens, for a call that it can't parse.
BAD_CALL = frozenset({"malformed_function_call", "function_call_filter: malformed_function_call"})
REFUSED = frozenset({"content_filter", "refusal"})
