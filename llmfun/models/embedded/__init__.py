"""Models that run inside llmfun, on llama.cpp."""
