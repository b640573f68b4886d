"""The format of a RAG or dialogue database. Its version is the number of migrations run: only append."""

APPLICATION_ID = int.from_bytes(b"LfRg")

CHUNKS_IN_SCOPE = """
    SELECT c.id FROM chunks c JOIN sources s ON s.id = source WHERE kind = ? AND last_turn >= ?
"""

MIGRATIONS = (
    """
    -- One for each embedder that has written here. Vectors compare only within a space.
    CREATE TABLE spaces(
        id INTEGER PRIMARY KEY, embedder TEXT NOT NULL UNIQUE, dimensions INTEGER NOT NULL, centre BLOB
    );
    CREATE TABLE sources(
        id INTEGER PRIMARY KEY, kind TEXT NOT NULL, key TEXT NOT NULL, title TEXT NOT NULL,
        owner TEXT NOT NULL, first_turn INTEGER NOT NULL, last_turn INTEGER NOT NULL, digest TEXT NOT NULL,
        time REAL NOT NULL, chunks INTEGER NOT NULL, space INTEGER REFERENCES spaces, UNIQUE(kind, key)
    );
    CREATE INDEX sources_by_space ON sources(space, chunks);
    CREATE TABLE texts(source INTEGER PRIMARY KEY REFERENCES sources ON DELETE CASCADE, text TEXT NOT NULL);
    CREATE TABLE chunks(
        id INTEGER PRIMARY KEY, source INTEGER NOT NULL REFERENCES sources ON DELETE CASCADE,
        start INTEGER NOT NULL, stop INTEGER NOT NULL, start_line INTEGER NOT NULL, end_line INTEGER NOT NULL,
        label TEXT NOT NULL
    );
    CREATE INDEX chunks_by_source ON chunks(source);
    CREATE VIRTUAL TABLE terms USING fts5(
        label, body, content='', contentless_delete=1, tokenize='porter unicode61 remove_diacritics 2'
    );
    CREATE TABLE vectors(
        chunk INTEGER PRIMARY KEY REFERENCES chunks ON DELETE CASCADE,
        space INTEGER NOT NULL, vector BLOB NOT NULL
    );
    -- One bit for each dimension of each vector, for a block of chunk ids at a time.
    CREATE TABLE signs(
        space INTEGER NOT NULL, block INTEGER NOT NULL, chunks BLOB NOT NULL, bits BLOB NOT NULL,
        PRIMARY KEY(block, space)
    );
    -- The paths that were added or removed, which a sync with no paths goes by.
    CREATE TABLE roots(
        path TEXT NOT NULL, include TEXT NOT NULL, exclude TEXT NOT NULL, removed INTEGER NOT NULL,
        PRIMARY KEY(path, include, exclude)
    );
    -- What was said, from which a dialogue database's episodes are made.
    CREATE TABLE utterances(
        entry INTEGER PRIMARY KEY, turn INTEGER NOT NULL, role TEXT NOT NULL, text TEXT NOT NULL
    );
    CREATE INDEX utterances_by_turn ON utterances(turn);
    """,
)
