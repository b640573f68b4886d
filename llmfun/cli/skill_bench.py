"""Opens the throwaway workarea of `skills run`."""

from llmfun.evals.bench import open_bench

__all__ = ["open_bench"]
