SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA ferrybus;
CREATE FUNCTION ferrybus.acquire(wanted bytea, who bytea, duration double precision, claim jsonb, dead text[], hung_up text, OUT state text, OUT its_holder bytea, OUT its_claims jsonb) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION ferrybus.append(events jsonb, marks jsonb DEFAULT '{}'::jsonb, cursors jsonb DEFAULT '{}'::jsonb, lease bytea DEFAULT NULL::bytea, epoch bigint DEFAULT NULL::bigint, writer bigint DEFAULT NULL::bigint, write_number bigint DEFAULT NULL::bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION ferrybus.beat(who bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    SET LOCAL synchronous_commit = off;
    PERFORM ferrybus.up_since();
    INSERT INTO ferrybus.heartbeats VALUES (who, clock_timestamp()) ON CONFLICT (client) DO UPDATE SET seen = excluded.seen;
END $$;
CREATE FUNCTION ferrybus.follow_streams() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION ferrybus.greet(expected text) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF (SELECT log_id FROM ferrybus.identity) <> expected THEN
        RAISE 'the database now holds another log than %. Restore it.', expected;
    END IF;
END $$;
CREATE FUNCTION ferrybus.head(name bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    AS $$SELECT substr(name, 1, 1000)$$;
CREATE FUNCTION ferrybus.prune(done bigint, up_to bigint, times jsonb, pins bytea, OUT reached bigint, OUT deleted bigint) RETURNS record
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION ferrybus.release(lease bytea, epochs bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM ferrybus.take_turn();
    UPDATE ferrybus.leases SET holder = CASE WHEN epoch <> ALL (epochs) THEN holder END, claims = (
        SELECT coalesce(jsonb_agg(c), '[]') FROM jsonb_array_elements(claims) AS c
        WHERE (c->>'epoch')::bigint <> ALL (epochs)
    ) WHERE name = lease;
END $$;
CREATE FUNCTION ferrybus.renew(lease bytea, its_epoch bigint, duration double precision) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM ferrybus.take_turn();
    PERFORM ferrybus.require_lease(lease, its_epoch);
    UPDATE ferrybus.leases SET renewed = clock_timestamp(), seconds = duration WHERE name = lease;
END $$;
CREATE FUNCTION ferrybus.require_lease(lease bytea, its_epoch bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM ferrybus.leases WHERE name = lease AND epoch = its_epoch AND holder IS NOT NULL) THEN
        RAISE 'superseded' USING ERRCODE = 'FB001';
    END IF;
END $$;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE ferrybus.leases (
    name bytea NOT NULL,
    epoch bigint NOT NULL,
    holder bytea,
    renewed timestamp with time zone,
    seconds double precision,
    claims jsonb DEFAULT '[]'::jsonb NOT NULL
)
WITH (fillfactor='70');
CREATE FUNCTION ferrybus.standing(lease ferrybus.leases) RETURNS text
    LANGUAGE plpgsql
    AS $$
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
CREATE FUNCTION ferrybus.take_turn() RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(1718776441, 0);
    IF (SELECT format FROM ferrybus.identity) > current_setting('ferrybus.format')::integer THEN
        RAISE 'a newer ferrybus has changed its format. Upgrade ferrybus.';
    END IF;
    PERFORM ferrybus.greet(current_setting('ferrybus.log_id', true));
END $$;
CREATE FUNCTION ferrybus.up_since() RETURNS timestamp with time zone
    LANGUAGE plpgsql
    AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM ferrybus.starts WHERE started = pg_postmaster_start_time()) THEN
        INSERT INTO ferrybus.starts VALUES (pg_postmaster_start_time(), clock_timestamp()) ON CONFLICT DO NOTHING;
    END IF;
    RETURN (SELECT noticed FROM ferrybus.starts WHERE started = pg_postmaster_start_time());
END $$;
CREATE TABLE ferrybus.cursors (
    name bytea NOT NULL,
    "position" bigint NOT NULL
);
CREATE TABLE ferrybus.events (
    "position" bigint NOT NULL,
    "time" bigint NOT NULL,
    id bytea NOT NULL,
    type bytea NOT NULL,
    level text NOT NULL,
    source bytea NOT NULL,
    message bytea NOT NULL,
    headers text NOT NULL,
    data text NOT NULL,
    stream bytea,
    effect text NOT NULL,
    subject bytea
);
CREATE UNLOGGED TABLE ferrybus.heartbeats (
    client bigint NOT NULL,
    seen timestamp with time zone NOT NULL
);
CREATE TABLE ferrybus.identity (
    log_id text NOT NULL,
    format integer NOT NULL,
    is_arriving boolean DEFAULT false NOT NULL
);
CREATE TABLE ferrybus.marks (
    name bytea NOT NULL,
    value text NOT NULL
)
WITH (fillfactor='70');
CREATE TABLE ferrybus.open_streams (
    name bytea NOT NULL,
    since bigint NOT NULL
);
CREATE SEQUENCE ferrybus.positions
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
CREATE UNLOGGED TABLE ferrybus.starts (
    started timestamp with time zone NOT NULL,
    noticed timestamp with time zone NOT NULL
);
CREATE TABLE ferrybus.writers (
    id bigint NOT NULL,
    number bigint NOT NULL,
    seen timestamp with time zone NOT NULL
);
INSERT INTO ferrybus.cursors VALUES ('deadlines', 0);
INSERT INTO ferrybus.events VALUES (1, 1798792734509116, 'deadline/awaited/2027-01-01T07:00:00.000000Z', 'file.missing', 'error', 'ferrybus', 'no file delivered by 07:00 UTC on Fri 2027-01-01', '{"transfer":"awaited"}', '{"deadline":"2027-01-01T07:00:00+00:00","expected":1,"delivered":0}', 'deadline/awaited', 'snapshot', NULL);
INSERT INTO ferrybus.events VALUES (2, 1798792735529592, '01a2d066eb29e6abe866c798fa788406', 'run.started', 'info', 'ferrybus', 'kept: started', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f"}', '{"config_version":"5e6fd74849af","executor":"process 29527 on bridge"}', 'transfer/kept/run/e7e5aedb-1413-4469-9f76-306b60a2de7f', 'add', NULL);
INSERT INTO ferrybus.events VALUES (3, 1798792735552869, '01a2d066eb40317fbc119d7deb8d9e2d', 'file.found', 'info', 'ferrybus', 'kept.txt: found /srv/bridge/in/kept/kept.txt', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f","file":"kept.txt","pickup":"f2ddc3df35ae5415"}', '{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/kept/kept.txt","version":[13,1798792734812711709,"91","1798792734812711709"],"marker":null,"naming":{"time":"2027-01-01T08:38:55.552774+00:00","run_id":"e7e5aedb-1413-4469-9f76-306b60a2de7f","guid":"de466d4e-f171-499c-ba42-a64405893ad4","sequence":0}}', 'transfer/kept/file/f2ddc3df35ae5415', 'add', NULL);
INSERT INTO ferrybus.events VALUES (4, 1798792735570910, '01a2d066eb52e1375e2222144d8b2128', 'folder.opened', 'info', 'ferrybus', 'delivering into /srv/bridge/out/kept', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f"}', '{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/out/kept","witness":"/srv/bridge/out/kept/.ferrybus-ff6dbf79-79f076-witness-e7e5aedb1.tmp"}', 'transfer/kept/folder/e7e5aedb1', 'add', NULL);
INSERT INTO ferrybus.events VALUES (5, 1798792735576223, '01a2d066eb58fd286110962fcf980214', 'file.staged', 'info', 'ferrybus', 'kept.txt: 13 bytes staged for /srv/bridge/out/kept/kept.txt', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f","file":"kept.txt","pickup":"f2ddc3df35ae5415"}', '{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","delivery":"1","attempt":"e7e5aedb2","path":"/srv/bridge/out/kept/kept.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/out/kept/.ferrybus-ff6dbf79-79f076-f2ddc3df35ae5415-e7e5aedb2.tmp","witness":"/srv/bridge/out/kept/.ferrybus-ff6dbf79-79f076-witness-e7e5aedb1.tmp","reading":{"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","size":13,"settled":true},"after":{"action":"keep"}}', 'transfer/kept/file/f2ddc3df35ae5415', 'add', NULL);
INSERT INTO ferrybus.events VALUES (6, 1798792735579349, '01a2d066eb5b8ba398724a4f115259fd', 'file.delivered', 'info', 'ferrybus', 'kept.txt: delivered to /srv/bridge/out/kept/kept.txt', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f","file":"kept.txt","pickup":"f2ddc3df35ae5415"}', '{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","delivery":"1","attempt":"e7e5aedb2","path":"/srv/bridge/out/kept/kept.txt","inferred":false,"address":"file://"}', 'transfer/kept/file/f2ddc3df35ae5415', 'add', NULL);
INSERT INTO ferrybus.events VALUES (7, 1798792735581670, '01a2d066eb5d3c77cd45a89408035051', 'file.kept', 'info', 'ferrybus', 'kept.txt: the source is kept, and not sent again unless it changes', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f","file":"kept.txt","pickup":"f2ddc3df35ae5415"}', '{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","remember":{"id":"f2ddc3df35ae5415","name":"kept.txt","address":"file://","path":"/srv/bridge/in/kept/kept.txt","version":[13,1798792734812711709,"91","1798792734812711709"],"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","why":"delivered","marker":null,"vanished":null,"checksum_file":null}}', 'transfer/kept/file/f2ddc3df35ae5415', 'snapshot', NULL);
INSERT INTO ferrybus.events VALUES (8, 1798792735583676, '01a2d066eb5fc406bb4180d67fef23f2', 'folder.closed', 'info', 'ferrybus', 'left /srv/bridge/out/kept', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f"}', '{}', 'transfer/kept/folder/e7e5aedb1', 'close', NULL);
INSERT INTO ferrybus.events VALUES (9, 1798792735586372, '01a2d066eb62d908913847ca67419727', 'run.finished', 'info', 'ferrybus', 'kept: 1 delivered', '{"transfer":"kept","run":"e7e5aedb-1413-4469-9f76-306b60a2de7f"}', '{"state":"succeeded","delivered":1,"bytes":13,"skipped":0,"failed":0,"in_doubt":0,"held":0,"waiting":0,"seconds":0.076}', 'transfer/kept/run/e7e5aedb-1413-4469-9f76-306b60a2de7f', 'close', 'kept');
INSERT INTO ferrybus.events VALUES (10, 1798792736585130, '01a2d066ef49ce80dfddd79dddacd948', 'run.started', 'info', 'ferrybus', 'held: started', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497"}', '{"config_version":"5e6fd74849af","executor":"process 29633 on bridge"}', 'transfer/held/run/caafe79a-ba85-4810-8255-5fb642d83497', 'add', NULL);
INSERT INTO ferrybus.events VALUES (11, 1798792736591662, '01a2d066ef4fb9fe9a712526df7c8b72', 'file.found', 'info', 'ferrybus', 'first.txt: found /srv/bridge/in/held/first.txt', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497","file":"first.txt","pickup":"c22129f95af1ccfe"}', '{"name":"first.txt","source_name":"first.txt","size":16,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/held/first.txt","version":[16,1798792735817923649,"96","1798792735817923649"],"marker":null,"naming":{"time":"2027-01-01T08:38:56.591566+00:00","run_id":"caafe79a-ba85-4810-8255-5fb642d83497","guid":"a2c3fb00-e2f4-4ccb-b030-e7158ca2ec8b","sequence":0}}', 'transfer/held/file/c22129f95af1ccfe', 'add', NULL);
INSERT INTO ferrybus.events VALUES (12, 1798792736601369, '01a2d066ef59afae7a6497678b78b572', 'folder.opened', 'info', 'ferrybus', 'delivering into /srv/bridge/out/held', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497"}', '{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/out/held","witness":"/srv/bridge/out/held/.ferrybus-ff6dbf79-c20dea-witness-caafe79a1.tmp"}', 'transfer/held/folder/caafe79a1', 'add', NULL);
INSERT INTO ferrybus.events VALUES (13, 1798792736604048, '01a2d066ef5ccc292a9f40505ad010da', 'file.staged', 'info', 'ferrybus', 'first.txt: 16 bytes staged for /srv/bridge/out/held/first.txt', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497","file":"first.txt","pickup":"c22129f95af1ccfe"}', '{"name":"first.txt","source_name":"first.txt","size":16,"sha256":"471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1","delivery":"1","attempt":"caafe79a2","path":"/srv/bridge/out/held/first.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/out/held/.ferrybus-ff6dbf79-c20dea-c22129f95af1ccfe-caafe79a2.tmp","witness":"/srv/bridge/out/held/.ferrybus-ff6dbf79-c20dea-witness-caafe79a1.tmp","reading":{"sha256":"471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1","size":16,"settled":false},"after":{"action":"delete"}}', 'transfer/held/file/c22129f95af1ccfe', 'add', NULL);
INSERT INTO ferrybus.events VALUES (14, 1798792736605696, '01a2d066ef5d113094fca3e70a7d2646', 'file.delivered', 'info', 'ferrybus', 'first.txt: delivered to /srv/bridge/out/held/first.txt', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497","file":"first.txt","pickup":"c22129f95af1ccfe"}', '{"name":"first.txt","source_name":"first.txt","size":16,"sha256":"471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1","delivery":"1","attempt":"caafe79a2","path":"/srv/bridge/out/held/first.txt","inferred":false,"address":"file://"}', 'transfer/held/file/c22129f95af1ccfe', 'add', NULL);
INSERT INTO ferrybus.events VALUES (15, 1798792736606854, '01a2d066ef5ebfaf97af88459a2efb68', 'content.remembered', 'info', 'ferrybus', 'a repeat of first.txt will be held', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497"}', '{"pickup":"c22129f95af1ccfe","name":"first.txt"}', 'transfer/held/content/471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1', 'snapshot', NULL);
INSERT INTO ferrybus.events VALUES (16, 1798792736608787, '01a2d066ef60fcad6dda42698ced9956', 'file.claimed', 'info', 'ferrybus', 'first.txt: the source is still the file that was sent', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497","file":"first.txt","pickup":"c22129f95af1ccfe"}', '{"name":"first.txt","source_name":"first.txt","size":16,"sha256":"471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1","claim":"/srv/bridge/in/held/.ferrybus-ff6dbf79-c20dea-c22129f95af1ccfe-0.first.txt.claim","archive":null}', 'transfer/held/file/c22129f95af1ccfe', 'add', NULL);
INSERT INTO ferrybus.events VALUES (17, 1798792736610673, '01a2d066ef62d056b2a89563e1b156dd', 'file.disposed', 'info', 'ferrybus', 'first.txt: the source is deleted', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497","file":"first.txt","pickup":"c22129f95af1ccfe"}', '{"name":"first.txt","source_name":"first.txt","size":16,"sha256":"471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1","action":"deleted"}', 'transfer/held/file/c22129f95af1ccfe', 'close', NULL);
INSERT INTO ferrybus.events VALUES (18, 1798792736611925, '01a2d066ef63e65a19548ef05850d7b4', 'folder.closed', 'info', 'ferrybus', 'left /srv/bridge/out/held', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497"}', '{}', 'transfer/held/folder/caafe79a1', 'close', NULL);
INSERT INTO ferrybus.events VALUES (19, 1798792736613149, '01a2d066ef654ed499d7ebbcc26b9f6f', 'run.finished', 'info', 'ferrybus', 'held: 1 delivered', '{"transfer":"held","run":"caafe79a-ba85-4810-8255-5fb642d83497"}', '{"state":"succeeded","delivered":1,"bytes":16,"skipped":0,"failed":0,"in_doubt":0,"held":0,"waiting":0,"seconds":0.037}', 'transfer/held/run/caafe79a-ba85-4810-8255-5fb642d83497', 'close', 'held');
INSERT INTO ferrybus.events VALUES (20, 1798792737531829, '01a2d066f2fb237e7886e1be8aaf7d72', 'run.started', 'info', 'ferrybus', 'held: started', '{"transfer":"held","run":"0b5f08a9-15d2-4f55-8873-0ccf4181b2cd"}', '{"config_version":"5e6fd74849af","executor":"process 29796 on bridge"}', 'transfer/held/run/0b5f08a9-15d2-4f55-8873-0ccf4181b2cd', 'add', NULL);
INSERT INTO ferrybus.events VALUES (21, 1798792737538583, '01a2d066f3028e8c39bb1de7b404fcd5', 'file.found', 'info', 'ferrybus', 'again.txt: found /srv/bridge/in/held/again.txt', '{"transfer":"held","run":"0b5f08a9-15d2-4f55-8873-0ccf4181b2cd","file":"again.txt","pickup":"387fa03db17a3409"}', '{"name":"again.txt","source_name":"again.txt","size":16,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/held/again.txt","version":[16,1798792736776396819,"100","1798792736776396819"],"marker":null,"naming":{"time":"2027-01-01T08:38:57.538466+00:00","run_id":"0b5f08a9-15d2-4f55-8873-0ccf4181b2cd","guid":"bf15fbef-2b3d-45d8-b712-f46dd9ce5b95","sequence":0}}', 'transfer/held/file/387fa03db17a3409', 'add', NULL);
INSERT INTO ferrybus.events VALUES (22, 1798792737554177, '01a2d066f31223e7164e6e3890c0c9bf', 'file.held', 'error', 'ferrybus', 'again.txt: held: it has the same content as first.txt, sent 2027-01-01 08:38 UTC. To send it: ferrybus resolve 387fa03db17a3409 --resend', '{"transfer":"held","run":"0b5f08a9-15d2-4f55-8873-0ccf4181b2cd","file":"again.txt","pickup":"387fa03db17a3409"}', '{"name":"again.txt","source_name":"again.txt","size":16,"sha256":null,"reason":"it has the same content as first.txt, sent 2027-01-01 08:38 UTC","reading":{"sha256":"471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1","size":16,"settled":false},"after":{"action":"delete"}}', 'transfer/held/file/387fa03db17a3409', 'add', NULL);
INSERT INTO ferrybus.events VALUES (23, 1798792737569802, '01a2d066f3212b2fef21bd8f898617e1', 'run.finished', 'warning', 'ferrybus', 'held: 1 held', '{"transfer":"held","run":"0b5f08a9-15d2-4f55-8873-0ccf4181b2cd"}', '{"state":"failed","delivered":0,"bytes":0,"skipped":0,"failed":0,"in_doubt":0,"held":1,"waiting":0,"seconds":0.056}', 'transfer/held/run/0b5f08a9-15d2-4f55-8873-0ccf4181b2cd', 'close', 'held');
INSERT INTO ferrybus.events VALUES (24, 1798792738661546, '01a2d066f76501bf2d128fd37e97479b', 'routine.paused', 'warning', 'ferrybus', 'paused is paused by operator (audit)', '{"routine":"paused"}', '{"by":"operator","reason":"audit"}', 'pause/paused/', 'snapshot', NULL);
INSERT INTO ferrybus.events VALUES (25, 1798792739529065, '01a2d066fac90e8be963af93a1377112', 'user.added', 'info', 'ferrybus', 'operator added the user dana as admin', '{}', '{"user":"dana","role":"admin","by":"operator"}', NULL, 'add', NULL);
INSERT INTO ferrybus.events VALUES (26, 1798792740359968, '01a2d066fe070ad730530d44fd8bb91a', 'run.started', 'info', 'ferrybus', 'staged: started', '{"transfer":"staged","run":"d76dfc96-1112-4a9a-a7da-8b5ddd23261e"}', '{"config_version":"5e6fd74849af","executor":"process 29940 on bridge"}', 'transfer/staged/run/d76dfc96-1112-4a9a-a7da-8b5ddd23261e', 'add', NULL);
INSERT INTO ferrybus.events VALUES (27, 1798792740365086, '01a2d066fe0d74fda7a7afd854d4fc8e', 'sequence.advanced', 'info', 'ferrybus', '%Sequence% has reached 1', '{"transfer":"staged","run":"d76dfc96-1112-4a9a-a7da-8b5ddd23261e"}', '{"sequence":1}', 'transfer/staged/sequence/', 'snapshot', NULL);
INSERT INTO ferrybus.events VALUES (28, 1798792740371175, '01a2d066fe132b8dd870c5ba0f251621', 'file.found', 'info', 'ferrybus', 'staged.txt: found /srv/bridge/in/staged/staged.txt', '{"transfer":"staged","run":"d76dfc96-1112-4a9a-a7da-8b5ddd23261e","file":"staged.txt","pickup":"e7dbd5ecd9e5b5e8"}', '{"name":"staged.txt","source_name":"staged.txt","size":15,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/staged/staged.txt","version":[15,1798792739629091949,"101","1798792739629091949"],"marker":null,"naming":{"time":"2027-01-01T08:39:00.365094+00:00","run_id":"d76dfc96-1112-4a9a-a7da-8b5ddd23261e","guid":"59a9d8e6-d91f-49f6-aa8b-b8e3fe028c14","sequence":1}}', 'transfer/staged/file/e7dbd5ecd9e5b5e8', 'add', NULL);
INSERT INTO ferrybus.events VALUES (29, 1798792740397107, '01a2d066fe2df4ed477ecdd38d6b8a0b', 'folder.opened', 'info', 'ferrybus', 'delivering into /srv/bridge/out/staged', '{"transfer":"staged","run":"d76dfc96-1112-4a9a-a7da-8b5ddd23261e"}', '{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/out/staged","witness":"/srv/bridge/out/staged/.ferrybus-ff6dbf79-8d906d-witness-d76dfc961.tmp"}', 'transfer/staged/folder/d76dfc961', 'add', NULL);
INSERT INTO ferrybus.events VALUES (30, 1798792740407860, '01a2d066fe37485ee82f1d60fb628ec1', 'file.staged', 'info', 'ferrybus', 'staged.txt: 15 bytes staged for /srv/bridge/out/staged/1-staged.txt', '{"transfer":"staged","run":"d76dfc96-1112-4a9a-a7da-8b5ddd23261e","file":"staged.txt","pickup":"e7dbd5ecd9e5b5e8"}', '{"name":"1-staged.txt","source_name":"staged.txt","size":15,"sha256":"0ce1911c22d460172e8596012dc72dfea98c0d0821b717619512e84d9e5eccb1","delivery":"1","attempt":"d76dfc962","path":"/srv/bridge/out/staged/1-staged.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/out/staged/.ferrybus-ff6dbf79-8d906d-e7dbd5ecd9e5b5e8-d76dfc962.tmp","witness":"/srv/bridge/out/staged/.ferrybus-ff6dbf79-8d906d-witness-d76dfc961.tmp","reading":{"sha256":"0ce1911c22d460172e8596012dc72dfea98c0d0821b717619512e84d9e5eccb1","size":15,"settled":true},"after":{"action":"delete"}}', 'transfer/staged/file/e7dbd5ecd9e5b5e8', 'add', NULL);
INSERT INTO ferrybus.events VALUES (31, 1798792741094122, '01a2d06700e64f3b232c31b3a0b673bb', 'run.started', 'info', 'ferrybus', 'published: started', '{"transfer":"published","run":"2ee1deae-7b2a-41fa-96e8-697265c12be5"}', '{"config_version":"5e6fd74849af","executor":"process 29986 on bridge"}', 'transfer/published/run/2ee1deae-7b2a-41fa-96e8-697265c12be5', 'add', NULL);
INSERT INTO ferrybus.events VALUES (32, 1798792741096368, '01a2d06700e8777db6cc59d2c285d201', 'file.found', 'info', 'ferrybus', 'published.txt: found /srv/bridge/in/published/published.txt', '{"transfer":"published","run":"2ee1deae-7b2a-41fa-96e8-697265c12be5","file":"published.txt","pickup":"f52d39d8236749af"}', '{"name":"published.txt","source_name":"published.txt","size":18,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/published/published.txt","version":[18,1798792740428697099,"105","1798792740428697099"],"marker":null,"naming":{"time":"2027-01-01T08:39:01.096289+00:00","run_id":"2ee1deae-7b2a-41fa-96e8-697265c12be5","guid":"cbbb8b22-ea42-4c2c-a687-b657a36c169f","sequence":0}}', 'transfer/published/file/f52d39d8236749af', 'add', NULL);
INSERT INTO ferrybus.events VALUES (33, 1798792741118402, '01a2d06700fe0a3e6138dadb14a7c72f', 'folder.opened', 'info', 'ferrybus', 'delivering into /srv/bridge/out/published', '{"transfer":"published","run":"2ee1deae-7b2a-41fa-96e8-697265c12be5"}', '{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/out/published","witness":"/srv/bridge/out/published/.ferrybus-ff6dbf79-b04e5e-witness-2ee1deae1.tmp"}', 'transfer/published/folder/2ee1deae1', 'add', NULL);
INSERT INTO ferrybus.events VALUES (34, 1798792741126496, '01a2d0670106650e3fa10c1304aca3f8', 'file.staged', 'info', 'ferrybus', 'published.txt: 18 bytes staged for /srv/bridge/out/published/published.txt', '{"transfer":"published","run":"2ee1deae-7b2a-41fa-96e8-697265c12be5","file":"published.txt","pickup":"f52d39d8236749af"}', '{"name":"published.txt","source_name":"published.txt","size":18,"sha256":"fba1006a5b491402ec730ae89fe60a2f48497334a9b4e7720accc77dd2979c84","delivery":"1","attempt":"2ee1deae2","path":"/srv/bridge/out/published/published.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/out/published/.ferrybus-ff6dbf79-b04e5e-f52d39d8236749af-2ee1deae2.tmp","witness":"/srv/bridge/out/published/.ferrybus-ff6dbf79-b04e5e-witness-2ee1deae1.tmp","reading":{"sha256":"fba1006a5b491402ec730ae89fe60a2f48497334a9b4e7720accc77dd2979c84","size":18,"settled":true},"after":{"action":"delete"}}', 'transfer/published/file/f52d39d8236749af', 'add', NULL);
INSERT INTO ferrybus.events VALUES (35, 1798792741881835, '01a2d06703f907ed019802a502881088', 'run.started', 'info', 'ferrybus', 'claimed: started', '{"transfer":"claimed","run":"79e0c299-aff9-49ef-b459-859451c64ac1"}', '{"config_version":"5e6fd74849af","executor":"process 30009 on bridge"}', 'transfer/claimed/run/79e0c299-aff9-49ef-b459-859451c64ac1', 'add', NULL);
INSERT INTO ferrybus.events VALUES (36, 1798792741887689, '01a2d06703ff029ab2f6727187e482d3', 'file.found', 'info', 'ferrybus', 'claimed.txt: found /srv/bridge/in/claimed/claimed.txt', '{"transfer":"claimed","run":"79e0c299-aff9-49ef-b459-859451c64ac1","file":"claimed.txt","pickup":"2ab2f689d7d09135"}', '{"name":"claimed.txt","source_name":"claimed.txt","size":16,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/claimed/claimed.txt","version":[16,1798792741143295449,"109","1798792741143295449"],"marker":null,"naming":{"time":"2027-01-01T08:39:01.887565+00:00","run_id":"79e0c299-aff9-49ef-b459-859451c64ac1","guid":"58d1c967-5a6f-4adf-92f4-173028a13aec","sequence":0}}', 'transfer/claimed/file/2ab2f689d7d09135', 'add', NULL);
INSERT INTO ferrybus.events VALUES (37, 1798792741905751, '01a2d0670411118b0d74a5a109ae6a72', 'folder.opened', 'info', 'ferrybus', 'delivering into /srv/bridge/out/claimed', '{"transfer":"claimed","run":"79e0c299-aff9-49ef-b459-859451c64ac1"}', '{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/out/claimed","witness":"/srv/bridge/out/claimed/.ferrybus-ff6dbf79-d79d34-witness-79e0c2991.tmp"}', 'transfer/claimed/folder/79e0c2991', 'add', NULL);
INSERT INTO ferrybus.events VALUES (38, 1798792741915667, '01a2d067041bbc41e1bf30ffa810aec2', 'file.staged', 'info', 'ferrybus', 'claimed.txt: 16 bytes staged for /srv/bridge/out/claimed/claimed.txt', '{"transfer":"claimed","run":"79e0c299-aff9-49ef-b459-859451c64ac1","file":"claimed.txt","pickup":"2ab2f689d7d09135"}', '{"name":"claimed.txt","source_name":"claimed.txt","size":16,"sha256":"2d38ea716fe5e151b3be23c17987ec4cb910a87d730236eabddfb83d25782db9","delivery":"1","attempt":"79e0c2992","path":"/srv/bridge/out/claimed/claimed.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/out/claimed/.ferrybus-ff6dbf79-d79d34-2ab2f689d7d09135-79e0c2992.tmp","witness":"/srv/bridge/out/claimed/.ferrybus-ff6dbf79-d79d34-witness-79e0c2991.tmp","reading":{"sha256":"2d38ea716fe5e151b3be23c17987ec4cb910a87d730236eabddfb83d25782db9","size":16,"settled":true},"after":{"action":"delete"}}', 'transfer/claimed/file/2ab2f689d7d09135', 'add', NULL);
INSERT INTO ferrybus.events VALUES (39, 1798792741922185, '01a2d0670422d8741b26e8c7b335fa07', 'file.delivered', 'info', 'ferrybus', 'claimed.txt: delivered to /srv/bridge/out/claimed/claimed.txt', '{"transfer":"claimed","run":"79e0c299-aff9-49ef-b459-859451c64ac1","file":"claimed.txt","pickup":"2ab2f689d7d09135"}', '{"name":"claimed.txt","source_name":"claimed.txt","size":16,"sha256":"2d38ea716fe5e151b3be23c17987ec4cb910a87d730236eabddfb83d25782db9","delivery":"1","attempt":"79e0c2992","path":"/srv/bridge/out/claimed/claimed.txt","inferred":false,"address":"file://"}', 'transfer/claimed/file/2ab2f689d7d09135', 'add', NULL);
INSERT INTO ferrybus.events VALUES (40, 1798792741929910, '01a2d0670429d84f9f33d3c343947d2c', 'file.claimed', 'info', 'ferrybus', 'claimed.txt: the source is still the file that was sent', '{"transfer":"claimed","run":"79e0c299-aff9-49ef-b459-859451c64ac1","file":"claimed.txt","pickup":"2ab2f689d7d09135"}', '{"name":"claimed.txt","source_name":"claimed.txt","size":16,"sha256":"2d38ea716fe5e151b3be23c17987ec4cb910a87d730236eabddfb83d25782db9","claim":"/srv/bridge/in/claimed/.ferrybus-ff6dbf79-d79d34-2ab2f689d7d09135-0.claimed.txt.claim","archive":null}', 'transfer/claimed/file/2ab2f689d7d09135', 'add', NULL);
INSERT INTO ferrybus.heartbeats VALUES (3703145088029564258, '2027-01-01 08:38:53.645973+00');
INSERT INTO ferrybus.heartbeats VALUES (7255346901638399221, '2027-01-01 08:38:55.568905+00');
INSERT INTO ferrybus.heartbeats VALUES (5176939989621831621, '2027-01-01 08:38:56.60039+00');
INSERT INTO ferrybus.heartbeats VALUES (3879035956625878160, '2027-01-01 08:38:57.572495+00');
INSERT INTO ferrybus.heartbeats VALUES (3305147489716675739, '2027-01-01 08:39:00.387579+00');
INSERT INTO ferrybus.heartbeats VALUES (8089958608233619248, '2027-01-01 08:39:01.130041+00');
INSERT INTO ferrybus.heartbeats VALUES (2523883429277741754, '2027-01-01 08:39:01.900778+00');
INSERT INTO ferrybus.identity VALUES ('ff6dbf79', 1, false);
INSERT INTO ferrybus.leases VALUES ('content-store', 1, NULL, '2027-01-01 08:38:53.630716+00', 30, '[]');
INSERT INTO ferrybus.leases VALUES ('deadlines', 2, NULL, '2027-01-01 08:38:54.505746+00', 30, '[]');
INSERT INTO ferrybus.leases VALUES ('transfer/kept', 1, NULL, '2027-01-01 08:38:55.520398+00', 30, '[]');
INSERT INTO ferrybus.leases VALUES ('transfer/held', 2, NULL, '2027-01-01 08:38:57.526743+00', 30, '[]');
INSERT INTO ferrybus.leases VALUES ('access', 1, NULL, '2027-01-01 08:38:59.527454+00', 10, '[]');
INSERT INTO ferrybus.leases VALUES ('transfer/staged', 1, 'process 29940 on bridge', '2027-01-01 08:39:00.356365+00', 30, '[{"id": "cff3220d00296441", "epoch": 1, "client": 3305147489716675739, "process": ["00000000-0000-4000-8000-000000000000 pid:[4026531836] 26 0", "29940", "220291"], "patience": 5.0}]');
INSERT INTO ferrybus.leases VALUES ('transfer/published', 1, 'process 29986 on bridge', '2027-01-01 08:39:01.085114+00', 30, '[{"id": "e50e192fdb481e04", "epoch": 1, "client": 8089958608233619248, "process": ["00000000-0000-4000-8000-000000000000 pid:[4026531836] 26 0", "29986", "220371"], "patience": 5.0}]');
INSERT INTO ferrybus.leases VALUES ('transfer/claimed', 1, 'process 30009 on bridge', '2027-01-01 08:39:01.871149+00', 30, '[{"id": "9aebd4cb59b884e5", "epoch": 1, "client": 2523883429277741754, "process": ["00000000-0000-4000-8000-000000000000 pid:[4026531836] 26 0", "30009", "220442"], "patience": 5.0}]');
INSERT INTO ferrybus.marks VALUES ('content-store', '{"label": "ferrybus-store-ff6dbf79-5f3839bfe20cdc92", "place": "/srv/bridge/.ferrybus/content on bridge", "is_shared": false}');
INSERT INTO ferrybus.marks VALUES ('deadline/awaited', '{"name": "awaited", "fingerprint": "ae8da512ed5e83e0", "at_least": 1, "since": "2027-01-01T07:00:00.000000Z", "counts": {"": 0}, "owed": {"": 1}, "is_partial": false}');
INSERT INTO ferrybus.marks VALUES ('access/user/dana', '{"name": "dana", "role": "admin", "password_hash": "$argon2id$v=19$m=65536,t=3,p=4$h5llv6jk8MeVmGclMvoAdg$cWkDpqPtfFW1DrstIXmf/hVPRHBpysjSy9uNcNHTauk", "identity": null, "id": "36ffe5dea67f73b1", "stamp": "384049b4dab97cd8a1244e0ab7e432d1", "created": "2027-01-01T08:38:59.528976Z"}');
INSERT INTO ferrybus.open_streams VALUES ('deadline/awaited', 1);
INSERT INTO ferrybus.open_streams VALUES ('transfer/kept/file/f2ddc3df35ae5415', 7);
INSERT INTO ferrybus.open_streams VALUES ('transfer/held/content/471dfb7a856475bab88ff087cc3d8b22d66472c6c906945188218f04864492d1', 15);
INSERT INTO ferrybus.open_streams VALUES ('transfer/held/file/387fa03db17a3409', 21);
INSERT INTO ferrybus.open_streams VALUES ('pause/paused/', 24);
INSERT INTO ferrybus.open_streams VALUES ('transfer/staged/run/d76dfc96-1112-4a9a-a7da-8b5ddd23261e', 26);
INSERT INTO ferrybus.open_streams VALUES ('transfer/staged/sequence/', 27);
INSERT INTO ferrybus.open_streams VALUES ('transfer/staged/file/e7dbd5ecd9e5b5e8', 28);
INSERT INTO ferrybus.open_streams VALUES ('transfer/staged/folder/d76dfc961', 29);
INSERT INTO ferrybus.open_streams VALUES ('transfer/published/run/2ee1deae-7b2a-41fa-96e8-697265c12be5', 31);
INSERT INTO ferrybus.open_streams VALUES ('transfer/published/file/f52d39d8236749af', 32);
INSERT INTO ferrybus.open_streams VALUES ('transfer/published/folder/2ee1deae1', 33);
INSERT INTO ferrybus.open_streams VALUES ('transfer/claimed/run/79e0c299-aff9-49ef-b459-859451c64ac1', 35);
INSERT INTO ferrybus.open_streams VALUES ('transfer/claimed/file/2ab2f689d7d09135', 36);
INSERT INTO ferrybus.open_streams VALUES ('transfer/claimed/folder/79e0c2991', 37);
INSERT INTO ferrybus.starts VALUES ('2027-01-01 08:38:52.222068+00', '2027-01-01 08:38:53.626494+00');
INSERT INTO ferrybus.writers VALUES (3703145088029564258, 2, '2027-01-01 08:38:53.662298+00');
INSERT INTO ferrybus.writers VALUES (7873754014696280989, 1, '2027-01-01 08:38:54.51023+00');
INSERT INTO ferrybus.writers VALUES (7255346901638399221, 7, '2027-01-01 08:38:55.587319+00');
INSERT INTO ferrybus.writers VALUES (5176939989621831621, 9, '2027-01-01 08:38:56.613381+00');
INSERT INTO ferrybus.writers VALUES (3879035956625878160, 3, '2027-01-01 08:38:57.570263+00');
INSERT INTO ferrybus.writers VALUES (2701185987141524164, 1, '2027-01-01 08:38:59.529691+00');
INSERT INTO ferrybus.writers VALUES (3305147489716675739, 3, '2027-01-01 08:39:00.411775+00');
INSERT INTO ferrybus.writers VALUES (8089958608233619248, 3, '2027-01-01 08:39:01.127021+00');
INSERT INTO ferrybus.writers VALUES (2523883429277741754, 5, '2027-01-01 08:39:01.933593+00');
SELECT pg_catalog.setval('ferrybus.positions', 40, true);
ALTER TABLE ONLY ferrybus.cursors
    ADD CONSTRAINT cursors_pkey PRIMARY KEY (name);
ALTER TABLE ONLY ferrybus.events
    ADD CONSTRAINT events_id_key UNIQUE (id);
ALTER TABLE ONLY ferrybus.events
    ADD CONSTRAINT events_pkey PRIMARY KEY ("position");
ALTER TABLE ONLY ferrybus.heartbeats
    ADD CONSTRAINT heartbeats_pkey PRIMARY KEY (client);
ALTER TABLE ONLY ferrybus.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (name);
ALTER TABLE ONLY ferrybus.starts
    ADD CONSTRAINT starts_pkey PRIMARY KEY (started);
ALTER TABLE ONLY ferrybus.writers
    ADD CONSTRAINT writers_pkey PRIMARY KEY (id);
CREATE INDEX ends ON ferrybus.events USING btree (type, subject, "position") WHERE (subject IS NOT NULL);
CREATE INDEX events_by_stream ON ferrybus.events USING btree (ferrybus.head(stream), "position") WHERE (stream IS NOT NULL);
CREATE INDEX events_by_type ON ferrybus.events USING btree (type, "position");
CREATE INDEX marks_head_idx ON ferrybus.marks USING btree (ferrybus.head(name));
CREATE INDEX open_streams_head_idx ON ferrybus.open_streams USING btree (ferrybus.head(name));
CREATE INDEX troubles ON ferrybus.events USING btree ("position") WHERE (level <> 'info'::text);
CREATE TRIGGER follow_streams AFTER INSERT ON ferrybus.events FOR EACH ROW WHEN ((new.stream IS NOT NULL)) EXECUTE FUNCTION ferrybus.follow_streams();
