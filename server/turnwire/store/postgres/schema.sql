CREATE SCHEMA IF NOT EXISTS turnwire;
SET LOCAL search_path = turnwire;

CREATE TABLE format (version integer NOT NULL);

CREATE SEQUENCE session_keys;
CREATE TABLE sessions (
    key         bigint PRIMARY KEY,
    owner       text NOT NULL,
    id          text NOT NULL,
    agent       text NOT NULL,
    labels      bytea NOT NULL,  -- JSON, which may hold a NUL
    created_us  bigint NOT NULL,
    active_us   bigint NOT NULL,
    record_from bigint NOT NULL,
    UNIQUE (owner, id)
);
CREATE INDEX ON sessions (owner, active_us, key);

CREATE TABLE labels (
    session   bigint,
    place     integer,
    label     bytea NOT NULL,  -- a hash of the owner, the name and the value
    active_us bigint NOT NULL,
    PRIMARY KEY (session, place)
);
CREATE INDEX ON labels (label, active_us, session);

CREATE TABLE turns (
    session       bigint,
    first_seq     bigint,
    id            text NOT NULL,
    last_seq      bigint,  -- NULL while it runs
    content_bytes bigint NOT NULL,
    PRIMARY KEY (session, first_seq)
);
CREATE INDEX ON turns (session, id);

CREATE TABLE requests (
    request_key bytea PRIMARY KEY,
    fingerprint bytea NOT NULL,
    turn_id     text NOT NULL,
    first_seq   bigint NOT NULL,  -- where its stream begins, or 0 while it waits
    session     bigint NOT NULL
);
CREATE INDEX ON requests (session);

CREATE TABLE erased_requests (request_key bytea PRIMARY KEY, expires_us bigint NOT NULL);
CREATE INDEX ON erased_requests (expires_us);

CREATE TABLE states (session bigint, name text, value bytea NOT NULL, PRIMARY KEY (session, name));

CREATE TABLE credentials (session bigint NOT NULL, value bytea NOT NULL);
CREATE INDEX ON credentials (session);

CREATE TYPE piece AS (session bigint, first_seq bigint, last_seq bigint, record bytea, events bytea);

-- Zstandard of JSON lines, and of a ChatResponse.
CREATE TABLE chunks (LIKE piece, position bigint GENERATED ALWAYS AS IDENTITY);
CREATE INDEX ON chunks (session, last_seq);
ALTER TABLE chunks ALTER record SET STORAGE EXTERNAL, ALTER events SET STORAGE EXTERNAL;

-- What each running turn added in each commit, uncompressed, until it is packed into a chunk.
CREATE TABLE tails (LIKE piece, batch bigint NOT NULL)
    WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 20000);
CREATE INDEX ON tails (session, last_seq);

-- A replica's row is its lease. Once the row is gone, nothing can be committed under its id.
CREATE TABLE replicas (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    expires    timestamptz NOT NULL,
    last_batch bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 10);

-- Who may write a session. One whose replica is gone is an orphan, for any other to take.
CREATE TABLE holds (
    owner   text,
    name    text,
    replica bigint REFERENCES replicas ON DELETE SET NULL,
    token   bigint NOT NULL,
    PRIMARY KEY (owner, name)
);
CREATE INDEX ON holds (replica);

CREATE TABLE followers (
    session bigint,
    replica bigint REFERENCES replicas ON DELETE CASCADE,
    PRIMARY KEY (session, replica)
);

CREATE UNLOGGED TABLE mail (
    recipient bigint NOT NULL REFERENCES replicas ON DELETE CASCADE,
    sender    bigint NOT NULL,
    body      bytea NOT NULL
);

CREATE TYPE release AS (owner text, name text, token bigint, work_left boolean);

CREATE FUNCTION last_seq(of_session bigint) RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT greatest(
        (SELECT max(last_seq) FROM turnwire.chunks WHERE session = of_session),
        (SELECT max(last_seq) FROM turnwire.tails WHERE session = of_session))
$$;

-- Whatever the database's default is, what a replica is told is committed must be on disk.
CREATE FUNCTION be_durable() RETURNS void LANGUAGE sql AS $$
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off'
$$;

-- Gives the replica that holds the session afterwards, if any, and whether it has tails.
CREATE FUNCTION acquire(
    me bigint, new_token bigint, of_owner text, of_name text, OUT holder bigint, OUT tails_of bigint
) LANGUAGE plpgsql SET search_path = turnwire AS $$
BEGIN
    PERFORM be_durable();
    INSERT INTO holds VALUES (of_owner, of_name, me, new_token)
    ON CONFLICT (owner, name) DO UPDATE SET replica = me, token = new_token
    WHERE holds.replica IS NULL OR holds.replica = me;
    SELECT replica INTO holder FROM holds WHERE owner = of_owner AND name = of_name;
    SELECT key INTO tails_of FROM sessions WHERE owner = of_owner AND id = of_name
    AND holder = me AND EXISTS (SELECT FROM tails WHERE session = key);
END $$;

-- One group commit. It gives false, and stores nothing, if the replica has lost its lease.
CREATE FUNCTION store_batch(
    me bigint, this_batch bigint, lease interval,
    new_tails piece[], packed bigint[], new_chunks piece[],
    new_sessions sessions[], new_labels labels[], new_turns turns[], new_requests requests[],
    new_states states[], new_credentials credentials[],
    erased bigint[], now_us bigint, forget_at_us bigint, new_erased_requests erased_requests[],
    released release[]
) RETURNS boolean LANGUAGE plpgsql
SET search_path = turnwire SET enable_seqscan = off SET plan_cache_mode = force_generic_plan
SET jit = off AS $$
DECLARE
    changed bigint[];
BEGIN
    PERFORM be_durable();
    -- The row stays locked until this commits, so the lease cannot be taken away meanwhile.
    UPDATE replicas SET last_batch = this_batch, expires = clock_timestamp() + lease
    WHERE id = me AND last_batch < this_batch;
    IF NOT FOUND THEN
        -- Either the lease is gone, or the batch is stored already and the reply was lost.
        RETURN EXISTS (SELECT FROM replicas WHERE id = me);
    END IF;

    INSERT INTO tails SELECT *, this_batch FROM unnest(new_tails);
    IF cardinality(new_chunks) > 0 THEN
        DELETE FROM tails WHERE session = ANY (packed);
        INSERT INTO chunks SELECT * FROM unnest(new_chunks);
    END IF;
    IF cardinality(new_sessions) > 0 THEN
        INSERT INTO sessions SELECT * FROM unnest(new_sessions)
        ON CONFLICT (key) DO UPDATE SET agent = excluded.agent, labels = excluded.labels,
            active_us = excluded.active_us, record_from = excluded.record_from;
        INSERT INTO labels SELECT * FROM unnest(new_labels) ON CONFLICT (session, place)
        DO UPDATE SET label = excluded.label, active_us = excluded.active_us;
        INSERT INTO turns SELECT * FROM unnest(new_turns) ON CONFLICT (session, first_seq)
        DO UPDATE SET last_seq = excluded.last_seq, content_bytes = excluded.content_bytes;
        INSERT INTO requests SELECT * FROM unnest(new_requests) ON CONFLICT (request_key)
        DO UPDATE SET turn_id = excluded.turn_id, first_seq = excluded.first_seq
        WHERE requests.session = excluded.session;
        INSERT INTO credentials SELECT * FROM unnest(new_credentials);
    END IF;
    IF cardinality(new_states) > 0 THEN
        DELETE FROM states USING unnest(new_states) AS new
        WHERE states.session = new.session AND states.name = new.name;
        INSERT INTO states SELECT * FROM unnest(new_states) WHERE value IS NOT NULL;
    END IF;
    IF cardinality(erased) > 0 OR cardinality(new_erased_requests) > 0 THEN
        DELETE FROM erased_requests WHERE request_key IN (
            SELECT request_key FROM erased_requests WHERE expires_us <= now_us
            FOR UPDATE SKIP LOCKED);
        WITH gone AS (DELETE FROM requests WHERE session = ANY (erased) RETURNING request_key)
        INSERT INTO erased_requests
        SELECT request_key, forget_at_us FROM gone UNION ALL SELECT * FROM unnest(new_erased_requests)
        ON CONFLICT DO NOTHING;
        DELETE FROM chunks WHERE session = ANY (erased);
        DELETE FROM tails WHERE session = ANY (erased);
        DELETE FROM credentials WHERE session = ANY (erased);
        DELETE FROM labels WHERE session = ANY (erased);
        DELETE FROM states WHERE session = ANY (erased);
        DELETE FROM turns WHERE session = ANY (erased);
        DELETE FROM sessions WHERE key = ANY (erased);
    END IF;
    IF cardinality(released) > 0 THEN
        DELETE FROM holds USING unnest(released) AS r
        WHERE (holds.owner, holds.name, holds.token, replica) = (r.owner, r.name, r.token, me)
        AND NOT work_left;
        UPDATE holds SET replica = NULL FROM unnest(released) AS r
        WHERE (holds.owner, holds.name, holds.token, replica) = (r.owner, r.name, r.token, me);
        IF FOUND THEN
            PERFORM pg_notify('turnwire', 'orphans');
        END IF;
    END IF;

    -- Only replicas with a reader are told: notifying makes commits wait for each other.
    changed := packed || erased
        || ARRAY(SELECT session FROM unnest(new_tails)) || ARRAY(SELECT key FROM unnest(new_sessions));
    PERFORM pg_notify('turnwire_' || replica, 'news') FROM (
        SELECT DISTINCT replica FROM followers WHERE session = ANY (changed) AND replica <> me
    ) AS interested;
    RETURN true;
END $$;
