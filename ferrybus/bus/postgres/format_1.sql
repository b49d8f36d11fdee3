-- Never edit a released format: add the next one.
-- Names and texts are bytea, so that they hold NUL and sort alike under every encoding and collation.

CREATE TABLE ferrybus.identity (
    log_id text NOT NULL,
    format integer NOT NULL,
    is_arriving boolean NOT NULL DEFAULT false  -- an embedded log is being moved in
);
INSERT INTO ferrybus.identity VALUES (left(gen_random_uuid()::text, 8), 1);

-- An index entry holds some 2,700 bytes, so only the start of a name goes into one.
-- Such names stay unique because writers take turns.
CREATE FUNCTION ferrybus.head(name bytea) RETURNS bytea LANGUAGE sql IMMUTABLE AS 'SELECT substr(name, 1, 1000)';

CREATE SEQUENCE ferrybus.positions;
CREATE TABLE ferrybus.events (
    position bigint PRIMARY KEY,
    time bigint NOT NULL,  -- microseconds since 1970
    id bytea NOT NULL UNIQUE,
    type bytea NOT NULL,
    level text NOT NULL,
    source bytea NOT NULL,
    message bytea NOT NULL,
    headers text NOT NULL,
    data text NOT NULL,
    stream bytea,
    effect text NOT NULL,
    subject bytea  -- the routine or transfer whose end this is
);
CREATE INDEX events_by_stream ON ferrybus.events (ferrybus.head(stream), position) WHERE stream IS NOT NULL;
CREATE INDEX events_by_type ON ferrybus.events (type, position);
CREATE INDEX troubles ON ferrybus.events (position) WHERE level <> 'info';
CREATE INDEX ends ON ferrybus.events (type, subject, position) WHERE subject IS NOT NULL;

CREATE TABLE ferrybus.open_streams (name bytea NOT NULL, since bigint NOT NULL);
CREATE INDEX ON ferrybus.open_streams (ferrybus.head(name));
CREATE TABLE ferrybus.marks (name bytea NOT NULL, value text NOT NULL) WITH (fillfactor = 70);
CREATE INDEX ON ferrybus.marks (ferrybus.head(name));
CREATE TABLE ferrybus.cursors (name bytea PRIMARY KEY, position bigint NOT NULL);
-- Each client's last write, by which one that is repeated or overtaken is known.
CREATE TABLE ferrybus.writers (id bigint PRIMARY KEY, number bigint NOT NULL, seen timestamptz NOT NULL);

CREATE TABLE ferrybus.leases (
    name bytea PRIMARY KEY,
    epoch bigint NOT NULL,
    holder bytea,
    renewed timestamptz,
    seconds float8,
    -- The holder's claim, last, after those of earlier holders that may be alive:
    -- {id, client, process, patience, since, epoch}
    claims jsonb NOT NULL DEFAULT '[]'
) WITH (fillfactor = 70);

-- Unlogged, so a heartbeat needs no sync, and both are empty after a crash or on a promoted standby.
CREATE UNLOGGED TABLE ferrybus.heartbeats (client bigint PRIMARY KEY, seen timestamptz NOT NULL);
CREATE UNLOGGED TABLE ferrybus.starts (started timestamptz PRIMARY KEY, noticed timestamptz NOT NULL);

-- The lock is held until the commit shows. So positions become visible in order, and no reader skips one.
CREATE FUNCTION ferrybus.take_turn() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1718776441, 0);
    IF (SELECT format FROM ferrybus.identity) > current_setting('ferrybus.format')::integer THEN
        RAISE 'a newer ferrybus has changed its format. Upgrade ferrybus.';
    END IF;
    PERFORM ferrybus.greet(current_setting('ferrybus.log_id', true));
END $$;

CREATE FUNCTION ferrybus.greet(expected text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT log_id FROM ferrybus.identity) <> expected THEN
        RAISE 'the database now holds another log than %. Restore it.', expected;
    END IF;
END $$;

CREATE FUNCTION ferrybus.follow_streams() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF new.effect <> 'add' THEN
        DELETE FROM ferrybus.open_streams WHERE ferrybus.head(name) = ferrybus.head(new.stream) AND name = new.stream;
    END IF;
    IF new.effect <> 'close' THEN
        INSERT INTO ferrybus.open_streams SELECT new.stream, new.position WHERE NOT EXISTS (
            SELECT FROM ferrybus.open_streams WHERE ferrybus.head(name) = ferrybus.head(new.stream) AND name = new.stream
        );
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER follow_streams AFTER INSERT ON ferrybus.events
    FOR EACH ROW WHEN (new.stream IS NOT NULL) EXECUTE FUNCTION ferrybus.follow_streams();

CREATE FUNCTION ferrybus.require_lease(lease bytea, its_epoch bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM ferrybus.leases WHERE name = lease AND epoch = its_epoch AND holder IS NOT NULL) THEN
        RAISE 'superseded' USING ERRCODE = 'FB001';
    END IF;
END $$;

-- Bytes come as hex. An event has a position only when a log is moved.
CREATE FUNCTION ferrybus.append(
    events jsonb, marks jsonb DEFAULT '{}', cursors jsonb DEFAULT '{}',
    lease bytea DEFAULT NULL, epoch bigint DEFAULT NULL, writer bigint DEFAULT NULL, write_number bigint DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    named bytea;
    given text;
    last bigint;
BEGIN
    PERFORM ferrybus.take_turn();
    IF writer IS NOT NULL THEN
        INSERT INTO ferrybus.writers AS w VALUES (writer, write_number, now())
            ON CONFLICT (id) DO UPDATE SET number = write_number, seen = now() WHERE w.number < write_number;
        IF NOT FOUND THEN RETURN; END IF;
    END IF;
    IF lease IS NOT NULL THEN PERFORM ferrybus.require_lease(lease, epoch); END IF;
    WITH added AS (
        INSERT INTO ferrybus.events
        SELECT coalesce((e->>11)::bigint, nextval('ferrybus.positions')), (e->>0)::bigint, decode(e->>1, 'hex'),
            decode(e->>2, 'hex'), e->>3, decode(e->>4, 'hex'), decode(e->>5, 'hex'), e->>6, e->>7,
            decode(e->>8, 'hex'), e->>9, decode(e->>10, 'hex')
        FROM jsonb_array_elements(events) WITH ORDINALITY AS listed (e, n) ORDER BY n
        ON CONFLICT (id) DO NOTHING RETURNING position
    ) SELECT max(position) INTO last FROM added;
    IF last IS NOT NULL THEN PERFORM pg_notify('ferrybus', last::text); END IF;
    FOR named, given IN SELECT decode(key, 'hex'), value FROM jsonb_each_text(marks) LOOP
        IF given IS NULL THEN
            DELETE FROM ferrybus.marks WHERE ferrybus.head(name) = ferrybus.head(named) AND name = named;
        ELSE
            UPDATE ferrybus.marks SET value = given WHERE ferrybus.head(name) = ferrybus.head(named) AND name = named;
            IF NOT FOUND THEN INSERT INTO ferrybus.marks VALUES (named, given); END IF;
        END IF;
    END LOOP;
    FOR named, given IN SELECT decode(key, 'hex'), value FROM jsonb_each_text(cursors) LOOP
        IF given IS NULL THEN
            DELETE FROM ferrybus.cursors WHERE name = named;
        ELSE
            INSERT INTO ferrybus.cursors VALUES (named, given::bigint)
                ON CONFLICT (name) DO UPDATE SET position = excluded.position;
        END IF;
    END LOOP;
END $$;

-- Nobody can be blamed for silence before this.
CREATE FUNCTION ferrybus.up_since() RETURNS timestamptz LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM ferrybus.starts WHERE started = pg_postmaster_start_time()) THEN
        INSERT INTO ferrybus.starts VALUES (pg_postmaster_start_time(), clock_timestamp()) ON CONFLICT DO NOTHING;
    END IF;
    RETURN (SELECT noticed FROM ferrybus.starts WHERE started = pg_postmaster_start_time());
END $$;

-- On a connection that holds the shared advisory lock `who`, which the server drops when that connection ends.
CREATE FUNCTION ferrybus.beat(who bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    PERFORM ferrybus.up_since();
    INSERT INTO ferrybus.heartbeats VALUES (who, clock_timestamp()) ON CONFLICT (client) DO UPDATE SET seen = excluded.seen;
END $$;

-- 'free', 'held', or 'hung up' if the holder's connection has ended while the server went on.
CREATE FUNCTION ferrybus.standing(lease ferrybus.leases) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    who bigint := lease.claims->-1->>'client';
    up timestamptz := ferrybus.up_since();
    heard timestamptz := (SELECT seen FROM ferrybus.heartbeats WHERE client = who);
BEGIN
    IF lease.holder IS NULL
        OR extract(epoch FROM clock_timestamp() - greatest(lease.renewed, up)) >= lease.seconds
        OR extract(epoch FROM clock_timestamp() - greatest(heard, lease.renewed, up))
            >= (lease.claims->-1->>'patience')::float8
    THEN
        RETURN 'free';
    END IF;
    IF heard >= up AND NOT EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
            AND classid = (who >> 32)::oid AND objid = (who & 4294967295)::oid
    ) THEN
        RETURN 'hung up';
    END IF;
    RETURN 'held';
END $$;

-- Gives the lease as it is afterwards. `dead` and `hung_up` are the ids of claims that the caller found to be so.
CREATE FUNCTION ferrybus.acquire(
    wanted bytea, who bytea, duration float8, claim jsonb, dead text[], hung_up text,
    OUT state text, OUT its_holder bytea, OUT its_claims jsonb
) LANGUAGE plpgsql AS $$
DECLARE
    lease ferrybus.leases;
    present text;
BEGIN
    PERFORM ferrybus.take_turn();
    INSERT INTO ferrybus.leases (name, epoch) VALUES (wanted, 0) ON CONFLICT DO NOTHING;
    SELECT * INTO lease FROM ferrybus.leases WHERE name = wanted;
    state := ferrybus.standing(lease);
    present := lease.claims->-1->>'id';
    IF NOT lease.claims @> jsonb_build_array(jsonb_build_object('id', claim->'id'))
        AND (state = 'free' OR present = ANY (dead) OR (state = 'hung up' AND present = hung_up))
    THEN
        UPDATE ferrybus.leases SET epoch = epoch + 1, holder = who, renewed = clock_timestamp(), seconds = duration,
            claims = (
                SELECT coalesce(jsonb_agg(c), '[]') FROM jsonb_array_elements(
                    jsonb_set(claims, '{-1,lost}', coalesce(claims->-1->'lost', to_jsonb(now())))
                ) AS c WHERE c->>'id' <> ALL (dead) AND (c->>'lost')::timestamptz > now() - interval '1 day'
            ) || (claim || jsonb_build_object('epoch', epoch + 1))
        WHERE name = wanted RETURNING * INTO lease;
    END IF;
    its_holder := lease.holder;
    its_claims := lease.claims;
END $$;

CREATE FUNCTION ferrybus.renew(lease bytea, its_epoch bigint, duration float8) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ferrybus.take_turn();
    PERFORM ferrybus.require_lease(lease, its_epoch);
    UPDATE ferrybus.leases SET renewed = clock_timestamp(), seconds = duration WHERE name = lease;
END $$;

-- These claims' holders are done or dead.
CREATE FUNCTION ferrybus.release(lease bytea, epochs bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ferrybus.take_turn();
    UPDATE ferrybus.leases SET holder = CASE WHEN epoch <> ALL (epochs) THEN holder END, claims = (
        SELECT coalesce(jsonb_agg(c), '[]') FROM jsonb_array_elements(claims) AS c
        WHERE (c->>'epoch')::bigint <> ALL (epochs)
    ) WHERE name = lease;
END $$;

-- One short step, within a turn so that a cursor that has just gone back counts. `reached` is null at the end.
CREATE FUNCTION ferrybus.prune(done bigint, up_to bigint, times jsonb, pins bytea, OUT reached bigint, OUT deleted bigint)
LANGUAGE plpgsql AS $$
DECLARE
    named bytea;
    ends bigint[];
    needed bigint;
    cut bigint;
    gone bigint;
BEGIN
    PERFORM ferrybus.take_turn();
    up_to := least(up_to, (SELECT min(position) FROM ferrybus.cursors));
    SELECT max(position) INTO reached FROM (
        SELECT position FROM ferrybus.events WHERE position > done AND position <= up_to ORDER BY position LIMIT 500
    ) AS step;
    DELETE FROM ferrybus.events
        WHERE position > done AND position <= reached AND stream IS NULL AND time < (times->>level)::bigint;
    GET DIAGNOSTICS deleted = ROW_COUNT;
    FOR named, ends IN
        SELECT stream, array_agg(position - (effect = 'snapshot')::integer) FROM ferrybus.events
        WHERE position > done AND position <= reached AND stream IS NOT NULL AND effect <> 'add' GROUP BY stream
    LOOP
        CONTINUE WHEN EXISTS (
            SELECT FROM ferrybus.marks WHERE ferrybus.head(name) = ferrybus.head(pins || named) AND name = pins || named
        );
        SELECT position INTO needed FROM ferrybus.events
            WHERE ferrybus.head(stream) = ferrybus.head(named) AND stream = named AND position <= reached
                AND (time < (times->>level)::bigint) IS NOT TRUE
            ORDER BY ferrybus.head(stream), position LIMIT 1;
        SELECT max(e) INTO cut FROM unnest(ends) AS e WHERE needed IS NULL OR e < needed;
        DELETE FROM ferrybus.events
            WHERE ferrybus.head(stream) = ferrybus.head(named) AND stream = named AND position <= cut;
        GET DIAGNOSTICS gone = ROW_COUNT;
        deleted := deleted + gone;
    END LOOP;
    IF reached IS NULL THEN
        DELETE FROM ferrybus.writers WHERE seen < now() - interval '1 day';
        DELETE FROM ferrybus.heartbeats WHERE seen < now() - interval '1 day';
    END IF;
END $$;
