-- "Sealed" means encrypted with the session's own secret, and "a digest" is a hash.

-- Rows are only appended and overwritten, so SQLite never moves one and leaves a copy behind.
CREATE TABLE secrets (
    session INTEGER PRIMARY KEY,
    secret  BLOB NOT NULL  -- zeros once the session is erased
) STRICT;

CREATE TABLE sessions (
    key       INTEGER PRIMARY KEY,
    owner     TEXT NOT NULL,
    name      BLOB NOT NULL UNIQUE,  -- a digest of the owner and the id
    active_us INTEGER NOT NULL,
    details   BLOB NOT NULL          -- sealed MessagePack of the whole row
) STRICT;
CREATE INDEX sessions_by_activity ON sessions (owner, active_us);

CREATE TABLE labels (
    session   INTEGER NOT NULL,
    place     INTEGER NOT NULL,
    label     BLOB NOT NULL,  -- a digest of the owner, the name and the value
    active_us INTEGER NOT NULL,
    PRIMARY KEY (session, place)
) STRICT, WITHOUT ROWID;
CREATE INDEX labels_by_activity ON labels (label, active_us, session);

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
    request_key BLOB PRIMARY KEY,  -- a digest of the owner and the request id
    fingerprint BLOB NOT NULL,     -- a digest of the request, to tell a repeat from a reuse
    turn_id     TEXT NOT NULL,
    first_seq   INTEGER NOT NULL,  -- where its stream begins, or 0 while it waits
    session     INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX requests_by_session ON requests (session);

-- Private values that do not last: a turn's settings, a pause, and the requests that wait.
CREATE TABLE states (
    session INTEGER NOT NULL,
    name    TEXT NOT NULL,
    value   BLOB NOT NULL,  -- sealed
    PRIMARY KEY (session, name)
) STRICT;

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
    journal_position INTEGER NOT NULL,  -- the session's entries up to here are in chunks
    record           BLOB,              -- sealed Zstandard of JSON lines
    events           BLOB               -- sealed Zstandard of a ChatResponse
) STRICT;
CREATE INDEX chunks_by_seq ON chunks (session, last_seq);

-- Credentials that a session's tools returned, kept so that its later turns can redact them.
CREATE TABLE credentials (
    session INTEGER NOT NULL,
    value   BLOB NOT NULL  -- sealed
) STRICT;
CREATE INDEX credentials_by_session ON credentials (session);

CREATE TABLE erased_requests (
    request_key BLOB PRIMARY KEY,
    expires_us  INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX erased_requests_by_expiry ON erased_requests (expires_us);
