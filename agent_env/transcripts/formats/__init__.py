"""One reader for each format. Each gives `Transcript` records, with messages as Chat Completions has them."""
