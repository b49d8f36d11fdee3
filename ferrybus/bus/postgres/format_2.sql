-- The audit trail. Also, holds have kinds, a delivered file may wait for a recheck, and an abandoned one may return.

CREATE TABLE ferrybus.trail (  -- all its texts are ASCII
    number bigint PRIMARY KEY,
    hash text NOT NULL,
    time text COLLATE "C" NOT NULL,
    receiver text COLLATE "C" NOT NULL,
    sender text COLLATE "C" NOT NULL,
    outcome text COLLATE "C",
    size bigint,
    file text COLLATE "C",
    text text NOT NULL
);
CREATE INDEX trail_by_partner ON ferrybus.trail (receiver, sender, outcome, time, number) INCLUDE (size)
    WHERE outcome IS NOT NULL;
CREATE INDEX trail_by_file ON ferrybus.trail (file) WHERE file IS NOT NULL;

CREATE TABLE ferrybus.trail_head (
    number bigint NOT NULL,
    hash text NOT NULL,
    earlier_events bigint  -- the last position from before there was a trail, until those are in it
) WITH (fillfactor = 10);
INSERT INTO ferrybus.trail_head SELECT 0, repeat('0', 64), max(position) FROM ferrybus.events;
INSERT INTO ferrybus.cursors SELECT 'audit', 0 FROM ferrybus.trail_head WHERE earlier_events IS NOT NULL;

-- Within a turn.
CREATE FUNCTION ferrybus.add_to_trail(entries jsonb) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    head ferrybus.trail_head;
    e jsonb;
BEGIN
    SELECT * INTO STRICT head FROM ferrybus.trail_head;
    FOR e IN SELECT jsonb_array_elements(entries) LOOP
        head.number := head.number + 1;
        head.hash := encode(sha256(convert_to(head.hash || (e->>6), 'UTF8')), 'hex');
        INSERT INTO ferrybus.trail
            VALUES (head.number, head.hash, e->>0, e->>1, e->>2, e->>3, (e->>4)::bigint, e->>5, e->>6);
    END LOOP;
    UPDATE ferrybus.trail_head SET number = head.number, hash = head.hash;
END $$;

-- `pairs` each have an earlier event's position and its entry. Null says that there are no more.
CREATE FUNCTION ferrybus.start_trail(pairs jsonb) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM ferrybus.take_turn();
    IF pairs IS NULL THEN
        DELETE FROM ferrybus.cursors WHERE name = 'audit';
        UPDATE ferrybus.trail_head SET earlier_events = NULL;
        RETURN;
    END IF;
    PERFORM ferrybus.add_to_trail((
        SELECT jsonb_agg(pair->1 ORDER BY (pair->>0)::bigint) FROM jsonb_array_elements(pairs) AS pair
        WHERE (pair->>0)::bigint > (SELECT position FROM ferrybus.cursors WHERE name = 'audit')
    ));
    UPDATE ferrybus.cursors SET position = greatest(position, (pairs->-1->>0)::bigint) WHERE name = 'audit';
END $$;

-- As in format 1, but an event may bring its entry for the trail.
CREATE OR REPLACE FUNCTION ferrybus.append(
    events jsonb, marks jsonb DEFAULT '{}', cursors jsonb DEFAULT '{}',
    lease bytea DEFAULT NULL, epoch bigint DEFAULT NULL, writer bigint DEFAULT NULL, write_number bigint DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    named bytea;
    given text;
    last bigint;
    entries jsonb;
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
        ON CONFLICT (id) DO NOTHING RETURNING position, id
    ) SELECT max(position), jsonb_agg(e->12 ORDER BY position) FILTER (WHERE e IS NOT NULL) INTO last, entries
    FROM added LEFT JOIN (
        SELECT DISTINCT ON (1) decode(e->>1, 'hex') AS id, e FROM jsonb_array_elements(events) AS e WHERE e->12 <> 'null'
    ) AS recorded USING (id);
    IF entries IS NOT NULL THEN PERFORM ferrybus.add_to_trail(entries); END IF;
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
