"""RAG against plain baselines: `python -m benchmarks.rag [CRANFIELD_FOLDER] [--quick]`.

Each part states its method, and also runs by itself. All need the `local` extra. Real embeddings are kept
in the user's cache folder, so only the first run pays for them: about 15 CPU-minutes.
"""

from benchmarks import rag_indexing, rag_quality, rag_scale


def main() -> None:
    rag_quality.main()
    rag_scale.main()
    rag_indexing.main()


if __name__ == "__main__":
    main()
