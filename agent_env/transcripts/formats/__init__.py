"""One reader for each format. Each gives `ParsedTranscript` records, with messages as Chat Completions has them."""
