BEGIN TRANSACTION;
CREATE TABLE cursors (name TEXT PRIMARY KEY, position INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE events (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            id TEXT NOT NULL UNIQUE,
            time INTEGER NOT NULL,
            type TEXT NOT NULL,
            level TEXT NOT NULL,
            source TEXT NOT NULL,
            message TEXT NOT NULL,
            headers TEXT NOT NULL,
            data TEXT NOT NULL,
            stream TEXT,
            effect TEXT NOT NULL
        );
INSERT INTO "events" VALUES(1,'01a2cf8cd27b095a38e8a63d68ed59a2',1798778442363246,'run.started','info','ferrybus','kept: started','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3"}','{"config_version":"9b5503935270","executor":"process 10561 on bridge"}','transfer/kept/run/de131e33-15aa-4175-b28d-d95025d545c3','add');
INSERT INTO "events" VALUES(2,'01a2cf8cd27c1d3487b4e5709b9e635f',1798778442364742,'file.found','info','ferrybus','kept.txt: found /srv/bridge/kept/kept.txt','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3","file":"kept.txt","pickup":"330b202174ada2d3"}','{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/kept/kept.txt","version":[13,1798772400500000000,"10739797","1798778442067063642"],"marker":null,"naming":{"time":"2027-01-01T04:40:42.364664+00:00","run_id":"de131e33-15aa-4175-b28d-d95025d545c3","guid":"0d6277a0-b0dc-4690-bc0a-e8bea1f47f1b","sequence":0}}','transfer/kept/file/330b202174ada2d3','add');
INSERT INTO "events" VALUES(3,'01a2cf8cd27e64fa937e946485f4128e',1798778442366513,'folder.opened','info','ferrybus','delivering into /srv/bridge/copies','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3"}','{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/copies","witness":"/srv/bridge/copies/.ferrybus-f301212a-79f076-witness-de131e331.tmp"}','transfer/kept/folder/de131e331','add');
INSERT INTO "events" VALUES(4,'01a2cf8cd292cc5ffdf7f20f9d03679f',1798778442386113,'file.staged','info','ferrybus','kept.txt: 13 bytes staged for /srv/bridge/copies/kept.txt','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3","file":"kept.txt","pickup":"330b202174ada2d3"}','{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","delivery":"1","attempt":"de131e332","path":"/srv/bridge/copies/kept.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/copies/.ferrybus-f301212a-79f076-330b202174ada2d3-de131e332.tmp","witness":"/srv/bridge/copies/.ferrybus-f301212a-79f076-witness-de131e331.tmp","reading":{"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","size":13,"settled":true},"after":{"action":"keep"}}','transfer/kept/file/330b202174ada2d3','add');
INSERT INTO "events" VALUES(5,'01a2cf8cd2938c4e60cefc47ea6f65c0',1798778442387380,'file.delivered','info','ferrybus','kept.txt: delivered to /srv/bridge/copies/kept.txt','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3","file":"kept.txt","pickup":"330b202174ada2d3"}','{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","delivery":"1","attempt":"de131e332","path":"/srv/bridge/copies/kept.txt","inferred":false,"address":"file://"}','transfer/kept/file/330b202174ada2d3','add');
INSERT INTO "events" VALUES(6,'01a2cf8cd29467b88422890e4874003d',1798778442388029,'file.kept','info','ferrybus','kept.txt: the source is kept, and not sent again unless it changes','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3","file":"kept.txt","pickup":"330b202174ada2d3"}','{"name":"kept.txt","source_name":"kept.txt","size":13,"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","remember":{"id":"330b202174ada2d3","name":"kept.txt","address":"file://","path":"/srv/bridge/kept/kept.txt","version":[13,1798772400500000000,"10739797","1798778442067063642"],"sha256":"7696d00c60b7d9b6e90809494276ce040d14ee01e79ebe9cac1bdfec12746617","why":"delivered","marker":null,"vanished":null,"checksum_file":null}}','transfer/kept/file/330b202174ada2d3','snapshot');
INSERT INTO "events" VALUES(7,'01a2cf8cd294464d25f4472298ec7b73',1798778442388863,'folder.closed','info','ferrybus','left /srv/bridge/copies','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3"}','{}','transfer/kept/folder/de131e331','close');
INSERT INTO "events" VALUES(8,'01a2cf8cd2957b129c6f9800484ef395',1798778442389738,'run.finished','info','ferrybus','kept: 1 delivered','{"transfer":"kept","run":"de131e33-15aa-4175-b28d-d95025d545c3"}','{"state":"succeeded","delivered":1,"bytes":13,"skipped":0,"failed":0,"in_doubt":0,"held":0,"waiting":0,"seconds":0.028}','transfer/kept/run/de131e33-15aa-4175-b28d-d95025d545c3','close');
INSERT INTO "events" VALUES(9,'started:03419258-7479-4577-abf1-45013f1b8606',1798778442671143,'routine.started','info','ferrybus','nightly: started by ferrybus','{"routine":"nightly","routine_run":"03419258-7479-4577-abf1-45013f1b8606"}','{"config_version":"9b5503935270","executor":"process 10566 on bridge","due":null,"by":"ferrybus","tasks":{"greet":{}}}','routine/nightly/03419258-7479-4577-abf1-45013f1b8606','add');
INSERT INTO "events" VALUES(10,'01a2cf8cd4c7ed989c3c8ebd63620034',1798778442951553,'task.started','info','ferrybus','nightly: greet: started','{"routine":"nightly","routine_run":"03419258-7479-4577-abf1-45013f1b8606","task":"greet"}','{"attempt":1,"since":9,"executor":"process 10570 on bridge"}','routine/nightly/03419258-7479-4577-abf1-45013f1b8606','add');
INSERT INTO "events" VALUES(11,'01a2cf8cd4e5cd1450b7a6298670b01f',1798778442981761,'task.finished','info','ferrybus','nightly: greet: succeeded','{"routine":"nightly","routine_run":"03419258-7479-4577-abf1-45013f1b8606","task":"greet"}','{"state":"succeeded","detail":"","data":{"exit_code":0,"output":"hello","error_output":""}}','routine/nightly/03419258-7479-4577-abf1-45013f1b8606','add');
INSERT INTO "events" VALUES(12,'01a2cf8cd4e60c343ec1ce75fda83b01',1798778442982800,'routine.finished','info','ferrybus','nightly: succeeded','{"routine":"nightly","routine_run":"03419258-7479-4577-abf1-45013f1b8606"}','{"state":"succeeded","tasks":{"greet":"succeeded"},"seconds":0.312}','routine/nightly/03419258-7479-4577-abf1-45013f1b8606','close');
INSERT INTO "events" VALUES(13,'01a2cf8cd5df36b6a89571d69662b694',1798778443231814,'routine.paused','warning','ferrybus','nightly is paused by ferrybus','{"routine":"nightly"}','{"by":"ferrybus","reason":""}','pause/nightly/','snapshot');
INSERT INTO "events" VALUES(14,'01a2cf8cd72969c8598bf618bb17e8c5',1798778443562001,'user.added','info','ferrybus','ferrybus added the user operator as operator','{}','{"user":"operator","role":"operator","by":"ferrybus"}',NULL,'add');
INSERT INTO "events" VALUES(15,'01a2cf8cd81272c185fd217a41ec320d',1798778443794557,'token.created','info','ferrybus','ferrybus created the token reader (read, metrics, events)','{}','{"id":"e5ace95e3b16","name":"reader","role":"operator","scopes":["read","metrics","events"],"owner":null,"expires":null,"by":"ferrybus"}',NULL,'add');
INSERT INTO "events" VALUES(16,'01a2cf8cd928e0975d371c1b6ef93ed9',1798778444072633,'run.started','info','ferrybus','cut: started','{"transfer":"cut","run":"f6d46876-a6a3-4a97-95e5-670c03662c2d"}','{"config_version":"9b5503935270","executor":"process 10631 on bridge"}','transfer/cut/run/f6d46876-a6a3-4a97-95e5-670c03662c2d','add');
INSERT INTO "events" VALUES(17,'01a2cf8cd92973c8a3e51e475fe3b81e',1798778444073930,'sequence.advanced','info','ferrybus','%Sequence% has reached 1','{"transfer":"cut","run":"f6d46876-a6a3-4a97-95e5-670c03662c2d"}','{"sequence":1}','transfer/cut/sequence/','snapshot');
INSERT INTO "events" VALUES(18,'01a2cf8cd9295d0258210238281eef7a',1798778444073997,'file.found','info','ferrybus','cut.txt: found /srv/bridge/in/cut.txt','{"transfer":"cut","run":"f6d46876-a6a3-4a97-95e5-670c03662c2d","file":"cut.txt","pickup":"f99b6886027dc68c"}','{"name":"cut.txt","source_name":"cut.txt","size":12,"sha256":null,"source":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/in/cut.txt","version":[12,1798772400500000000,"10739813","1798778442067063642"],"marker":null,"naming":{"time":"2027-01-01T04:40:44.073934+00:00","run_id":"f6d46876-a6a3-4a97-95e5-670c03662c2d","guid":"70467086-f9ee-40e5-9a48-2a58036dec6c","sequence":1}}','transfer/cut/file/f99b6886027dc68c','add');
INSERT INTO "events" VALUES(19,'01a2cf8cd92be8ea8dbf51359d287cfa',1798778444075875,'folder.opened','info','ferrybus','delivering into /srv/bridge/out','{"transfer":"cut","run":"f6d46876-a6a3-4a97-95e5-670c03662c2d"}','{"endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"path":"/srv/bridge/out","witness":"/srv/bridge/out/.ferrybus-f301212a-378bfc-witness-f6d468761.tmp"}','transfer/cut/folder/f6d468761','add');
INSERT INTO "events" VALUES(20,'01a2cf8cd92e1bfa7f6fa86927dd613f',1798778444078930,'file.staged','info','ferrybus','cut.txt: 12 bytes staged for /srv/bridge/out/1-cut.txt','{"transfer":"cut","run":"f6d46876-a6a3-4a97-95e5-670c03662c2d","file":"cut.txt","pickup":"f99b6886027dc68c"}','{"name":"1-cut.txt","source_name":"cut.txt","size":12,"sha256":"11d7da7f2a0d4f02e09c5b0fc49df7c741c8d901e261cfa17f6c556cbd89cc0c","delivery":"1","attempt":"f6d468762","path":"/srv/bridge/out/1-cut.txt","method":"rename","endpoint":{"address":"file://","type":"file","connection":"","settings":{}},"if_exists":"error","temp":"/srv/bridge/out/.ferrybus-f301212a-378bfc-f99b6886027dc68c-f6d468762.tmp","witness":"/srv/bridge/out/.ferrybus-f301212a-378bfc-witness-f6d468761.tmp","reading":{"sha256":"11d7da7f2a0d4f02e09c5b0fc49df7c741c8d901e261cfa17f6c556cbd89cc0c","size":12,"settled":false},"after":{"action":"delete"}}','transfer/cut/file/f99b6886027dc68c','add');
CREATE TABLE identity (log_id TEXT NOT NULL);
INSERT INTO "identity" VALUES('f301212a');
CREATE TABLE leases (
            name TEXT PRIMARY KEY, epoch INTEGER NOT NULL, holder TEXT, expires REAL NOT NULL
        ) WITHOUT ROWID;
INSERT INTO "leases" VALUES('access',2,NULL,1798778453.79327);
INSERT INTO "leases" VALUES('routine/nightly',1,NULL,1798778472.66981);
INSERT INTO "leases" VALUES('transfer/cut',1,'process 10631 on bridge',1.79877847407123804092e+09);
INSERT INTO "leases" VALUES('transfer/kept',1,NULL,1798778472.36222);
CREATE TABLE marks (name TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
INSERT INTO "marks" VALUES('access/token/e5ace95e3b16','{"id": "e5ace95e3b16", "name": "reader", "kind": "api", "capabilities": [], "digest": "a585ca5bb63ed3f2b83217b456f103451a5f50c0f72a20584a747a31d9a1db3e", "role": "operator", "scopes": ["read", "metrics", "events"], "owner": null, "created": "2027-01-01T04:40:43.794368Z", "expires": null}');
INSERT INTO "marks" VALUES('access/user/operator','{"name": "operator", "role": "operator", "password_hash": "$argon2id$v=19$m=65536,t=3,p=4$LUi46WCiIfkMY/E52CPx6A$hWSiav3uEphXSMGgNV+XFg2LOu71tmkQmNalcO8F3qI", "identity": null, "id": "c14378bdbfb037b9", "stamp": "4d5d7dc450fd21cbbf0c457e04a61429", "created": "2027-01-01T04:40:43.561921Z"}');
INSERT INTO "marks" VALUES('outcome/nightly','{"state": "succeeded", "tasks": {"greet": "succeeded"}, "seconds": 0.312, "run": "03419258-7479-4577-abf1-45013f1b8606", "time": "2027-01-01T04:40:42.982800Z", "message": "nightly: succeeded", "needs_attention": false}');
CREATE TABLE open_streams (stream TEXT PRIMARY KEY, since INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "open_streams" VALUES('pause/nightly/',13);
INSERT INTO "open_streams" VALUES('transfer/cut/file/f99b6886027dc68c',18);
INSERT INTO "open_streams" VALUES('transfer/cut/folder/f6d468761',19);
INSERT INTO "open_streams" VALUES('transfer/cut/run/f6d46876-a6a3-4a97-95e5-670c03662c2d',16);
INSERT INTO "open_streams" VALUES('transfer/cut/sequence/',17);
INSERT INTO "open_streams" VALUES('transfer/kept/file/330b202174ada2d3',6);
CREATE INDEX events_by_stream ON events (stream) WHERE stream IS NOT NULL;
CREATE TRIGGER follow_streams AFTER INSERT ON events WHEN new.stream IS NOT NULL BEGIN
            DELETE FROM open_streams WHERE stream = new.stream AND new.effect != 'add';
            INSERT INTO open_streams SELECT new.stream, new.position WHERE new.effect != 'close'
                ON CONFLICT DO NOTHING;
        END;
CREATE INDEX events_by_type ON events (type);
CREATE INDEX troubles ON events (level) WHERE level != 'info';
CREATE INDEX ends_of_routines ON events (type, json_extract(headers, '$.routine'))
            WHERE type = 'routine.finished';
CREATE INDEX ends_of_transfers ON events (type, json_extract(headers, '$.transfer'))
            WHERE type = 'run.finished';
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('events',20);
COMMIT;
PRAGMA application_id = 1718776441;
PRAGMA user_version = 2;
