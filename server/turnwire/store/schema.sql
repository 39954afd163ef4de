CREATE TABLE sessions (
    key         INTEGER PRIMARY KEY,
    owner       TEXT NOT NULL,
    id          TEXT NOT NULL,
    agent       TEXT NOT NULL,
    labels      BLOB NOT NULL,     -- a JSON object
    created_us  INTEGER NOT NULL,
    active_us   INTEGER NOT NULL,
    last_seq    INTEGER NOT NULL,  -- of its last ended turn
    record_from INTEGER NOT NULL,  -- the record in chunks before this seq has been summarised
    UNIQUE (owner, id)
) STRICT;
CREATE INDEX sessions_by_activity ON sessions (owner, active_us);

-- A copy of the sessions' labels, in the order that a filtered listing needs.
CREATE TABLE labels (
    session   INTEGER NOT NULL,
    name      TEXT NOT NULL,
    value     TEXT NOT NULL,
    owner     TEXT NOT NULL,
    active_us INTEGER NOT NULL,
    PRIMARY KEY (session, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_activity ON labels (owner, name, value, active_us, session);

CREATE TABLE turns (
    session       INTEGER NOT NULL,
    first_seq     INTEGER NOT NULL,
    id            TEXT NOT NULL,
    last_seq      INTEGER,  -- NULL while it runs
    content_bytes INTEGER NOT NULL,
    PRIMARY KEY (session, first_seq)
) STRICT, WITHOUT ROWID;
CREATE INDEX turns_by_id ON turns (session, id);
CREATE INDEX open_turns ON turns (session) WHERE last_seq IS NULL;

CREATE TABLE requests (
    request_key BLOB PRIMARY KEY,  -- a hash of the owner and the request id
    fingerprint BLOB NOT NULL,     -- a hash of the request, to tell a repeat from a reuse
    turn_id     TEXT NOT NULL,
    first_seq   INTEGER NOT NULL,  -- where its stream begins, or 0 while it waits
    session     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_by_session ON requests (session);

-- Private values that do not last: a pause for input, and the requests that wait their turn.
CREATE TABLE states (
    session INTEGER NOT NULL,
    name    TEXT NOT NULL,
    value   BLOB NOT NULL,
    PRIMARY KEY (session, name)
) STRICT;
CREATE INDEX states_by_name ON states (name);

-- One row for each group commit, with the newest events of all running turns.
CREATE TABLE journal (
    position INTEGER PRIMARY KEY,
    entries  BLOB NOT NULL  -- MessagePack
) STRICT;

-- Where a turn's journal entries move when there are enough of them, or when it ends.
CREATE TABLE chunks (
    session          INTEGER NOT NULL,
    first_seq        INTEGER NOT NULL,
    last_seq         INTEGER NOT NULL,
    journal_position INTEGER NOT NULL,  -- the turn's entries up to here are in chunks
    record           BLOB,              -- Zstandard, of JSON lines
    events           BLOB               -- Zstandard, of a ChatResponse
) STRICT;
CREATE INDEX chunks_by_seq ON chunks (session, last_seq);

-- Credentials that a session's tools returned, kept so that its later turns can redact them.
CREATE TABLE credentials (
    session INTEGER NOT NULL,
    value   TEXT NOT NULL
) STRICT;
CREATE INDEX credentials_by_session ON credentials (session);

CREATE TABLE erased_requests (
    request_key BLOB PRIMARY KEY,
    expires_us  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX erased_requests_by_expiry ON erased_requests (expires_us);
