-- A transfer view as ferrybus 0.3.0 wrote it.
BEGIN TRANSACTION;
CREATE TABLE batch_files (batch TEXT, file INTEGER, PRIMARY KEY (batch, file)) WITHOUT ROWID;
INSERT INTO "batch_files" VALUES('3670e982-4ff6-4e00-b376-93dc0039cd0a',2);
INSERT INTO "batch_files" VALUES('408b90bd-f58f-48ec-b6fd-a30e19ae34d9',3);
INSERT INTO "batch_files" VALUES('408b90bd-f58f-48ec-b6fd-a30e19ae34d9',4);
INSERT INTO "batch_files" VALUES('6a556488-76d2-4067-bc0a-3415e01b3d02',7);
INSERT INTO "batch_files" VALUES('bdc4082f-f0ee-4104-bcdb-3b4b28b74857',6);
INSERT INTO "batch_files" VALUES('c6a24e30-d55c-462d-a559-6b198cd172cd',1);
INSERT INTO "batch_files" VALUES('c6a24e30-d55c-462d-a559-6b198cd172cd',2);
INSERT INTO "batch_files" VALUES('e5261092-c4f1-4bbf-b94e-00bf2c871194',5);
CREATE TABLE batches (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, transfer TEXT, state TEXT, started TEXT, finished TEXT,
    delivered INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, skipped INTEGER DEFAULT 0, failed INTEGER DEFAULT 0,
    in_doubt INTEGER DEFAULT 0, held INTEGER DEFAULT 0, waiting INTEGER DEFAULT 0, error TEXT
);
INSERT INTO "batches" VALUES(1,'c6a24e30-d55c-462d-a559-6b198cd172cd','t','failed','2027-01-01T08:29:06.962257Z','2027-01-01T08:29:07.014425Z',1,2,0,1,0,0,0,'b.txt: /srv/bus/acme/b.txt already exists. The file goes once that one is gone; or set ''if_exists'' to overwrite, append, skip or number.');
INSERT INTO "batches" VALUES(2,'408b90bd-f58f-48ec-b6fd-a30e19ae34d9','zipped','succeeded','2027-01-01T08:29:07.256492Z','2027-01-01T08:29:07.294662Z',1,128,0,0,0,0,0,NULL);
INSERT INTO "batches" VALUES(3,'e5261092-c4f1-4bbf-b94e-00bf2c871194','prices','failed','2027-01-01T08:29:07.537856Z','2027-01-01T08:29:07.584675Z',1,2,0,1,0,0,0,'p.txt: failed for bank. bank: /srv/bus/bank/p.txt already exists. The file goes once that one is gone; or set ''if_exists'' to overwrite, append, skip or number.');
INSERT INTO "batches" VALUES(4,'3670e982-4ff6-4e00-b376-93dc0039cd0a','t','succeeded','2027-01-01T08:29:08.450712Z','2027-01-01T08:29:08.468398Z',0,0,0,0,0,0,0,NULL);
INSERT INTO "batches" VALUES(5,'bdc4082f-f0ee-4104-bcdb-3b4b28b74857','t','succeeded','2027-01-01T08:29:09.080835Z','2027-01-01T08:29:09.140735Z',1,2,0,0,0,0,0,NULL);
INSERT INTO "batches" VALUES(6,'6a556488-76d2-4067-bc0a-3415e01b3d02','t','succeeded','2027-01-01T08:29:09.490377Z','2027-01-01T08:29:09.527281Z',1,2,0,0,0,0,0,NULL);
CREATE TABLE connections (
    name TEXT PRIMARY KEY, type TEXT, address TEXT, state TEXT,
    picked_up INTEGER DEFAULT 0, delivered INTEGER DEFAULT 0, bytes_delivered INTEGER DEFAULT 0,
    failures INTEGER DEFAULT 0, last_success TEXT, last_failure TEXT, last_error TEXT
);
INSERT INTO "connections" VALUES('file://','file','file://','working',5,0,0,0,'2027-01-01T08:29:09.086625Z',NULL,NULL);
INSERT INTO "connections" VALUES('acme','file','file://','working',0,5,136,0,'2027-01-01T08:29:09.509037Z',NULL,NULL);
INSERT INTO "connections" VALUES('bank','file','file://','working',0,0,0,0,NULL,NULL,NULL);
CREATE TABLE deliveries (
    file INTEGER, key TEXT, state TEXT, name TEXT, connection TEXT, path TEXT, size INTEGER, sha256 TEXT,
    inferred INTEGER, delivered TEXT, PRIMARY KEY (file, key)
) WITHOUT ROWID;
INSERT INTO "deliveries" VALUES(1,'1','delivered','a.txt','acme','/srv/bus/acme/a.txt',2,'87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7',0,'2027-01-01T08:29:06.991894Z');
INSERT INTO "deliveries" VALUES(2,'1','discarded','b.txt',NULL,NULL,2,'0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f',0,NULL);
INSERT INTO "deliveries" VALUES(3,'1','delivered','all.zip','acme','/srv/bus/acme/all.zip',128,'9f7a2296f41f3c7a62fe83025e73e0a33a60e8ffa9f44a745dd8bb3b7a7003b6',0,'2027-01-01T08:29:07.288592Z');
INSERT INTO "deliveries" VALUES(4,'1','delivered','all.zip','acme','/srv/bus/acme/all.zip',128,'9f7a2296f41f3c7a62fe83025e73e0a33a60e8ffa9f44a745dd8bb3b7a7003b6',0,'2027-01-01T08:29:07.288592Z');
INSERT INTO "deliveries" VALUES(5,'1:acme','delivered','p.txt','acme','/srv/bus/acme/p.txt',2,'fd6641673e7f3bf6e80e4bc5401fcb2821a1e117206c8e1c65cef23a58dc37ff',0,'2027-01-01T08:29:07.581446Z');
INSERT INTO "deliveries" VALUES(5,'1:bank','pending','p.txt',NULL,NULL,2,'fd6641673e7f3bf6e80e4bc5401fcb2821a1e117206c8e1c65cef23a58dc37ff',0,NULL);
INSERT INTO "deliveries" VALUES(6,'1','delivered','b.txt','acme','/srv/bus/acme/b.txt',2,'0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f',0,'2027-01-01T08:29:09.127943Z');
INSERT INTO "deliveries" VALUES(7,'1','delivered','a.txt','acme','/srv/bus/acme/a.txt',2,'87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7',0,'2027-01-01T08:29:09.509037Z');
CREATE TABLE files (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, transfer TEXT, batch TEXT, name TEXT, connection TEXT,
    path TEXT, size INTEGER, sha256 TEXT, state TEXT, error TEXT, failures INTEGER, source TEXT,
    found TEXT, updated TEXT, replay_of TEXT, verdict TEXT
, stream TEXT, bundle TEXT, bundled_in TEXT);
INSERT INTO "files" VALUES(1,'4d6ab6ddac0173ef','t','c6a24e30-d55c-462d-a559-6b198cd172cd','a.txt','file://','/srv/bus/in/a.txt',2,'87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7','delivered',NULL,0,'deleted','2027-01-01T08:29:06.968949Z','2027-01-01T08:29:07.002399Z',NULL,'skipped','transfer/t/file/4d6ab6ddac0173ef',NULL,NULL);
INSERT INTO "files" VALUES(2,'f7c32a7c821be9a1','t','3670e982-4ff6-4e00-b376-93dc0039cd0a','b.txt','file://','/srv/bus/in/b.txt',2,'0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f','discarded',NULL,1,'kept','2027-01-01T08:29:06.969591Z','2027-01-01T08:29:08.453974Z',NULL,'discarded','transfer/t/file/f7c32a7c821be9a1',NULL,NULL);
INSERT INTO "files" VALUES(3,'b6ede1526d3c70a3','zipped','408b90bd-f58f-48ec-b6fd-a30e19ae34d9','x.txt','file://','/srv/bus/zipped/x.txt',2,'73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac','delivered',NULL,0,'deleted','2027-01-01T08:29:07.260343Z','2027-01-01T08:29:07.292879Z',NULL,'skipped','transfer/zipped/file/b6ede1526d3c70a3',NULL,'dc283d6653d36560');
INSERT INTO "files" VALUES(4,'dc283d6653d36560','zipped','408b90bd-f58f-48ec-b6fd-a30e19ae34d9','all.zip',NULL,NULL,128,NULL,'delivered',NULL,0,'unbundled','2027-01-01T08:29:07.273945Z','2027-01-01T08:29:07.289369Z',NULL,'skipped','transfer/zipped/file/dc283d6653d36560','batch',NULL);
INSERT INTO "files" VALUES(5,'2b4f6521dec2da33','prices','e5261092-c4f1-4bbf-b94e-00bf2c871194','p.txt','file://','/srv/bus/prices/p.txt',2,'fd6641673e7f3bf6e80e4bc5401fcb2821a1e117206c8e1c65cef23a58dc37ff','failed','failed for bank. bank: /srv/bus/bank/p.txt already exists. The file goes once that one is gone; or set ''if_exists'' to overwrite, append, skip or number.',1,NULL,'2027-01-01T08:29:07.546428Z','2027-01-01T08:29:07.582192Z',NULL,NULL,'transfer/prices/file/2b4f6521dec2da33',NULL,NULL);
INSERT INTO "files" VALUES(6,'ee9e8632772ad9d4','t','bdc4082f-f0ee-4104-bcdb-3b4b28b74857','b.txt','file://','/srv/bus/in/b.txt',2,'0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f','delivered',NULL,0,'deleted','2027-01-01T08:29:09.086625Z','2027-01-01T08:29:09.133702Z',NULL,'skipped','transfer/t/file/ee9e8632772ad9d4',NULL,NULL);
INSERT INTO "files" VALUES(7,'07bddbecc1ac5d80','t','6a556488-76d2-4067-bc0a-3415e01b3d02','a.txt',NULL,NULL,2,NULL,'delivered',NULL,0,'replayed','2027-01-01T08:29:09.496395Z','2027-01-01T08:29:09.509885Z','4d6ab6ddac0173ef','skipped','transfer/t/file/07bddbecc1ac5d80',NULL,NULL);
CREATE TABLE hashes (sha256 TEXT, file INTEGER, PRIMARY KEY (sha256, file)) WITHOUT ROWID;
INSERT INTO "hashes" VALUES('0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f',2);
INSERT INTO "hashes" VALUES('0263829989b6fd954f72baaf2fc64bc2e2f01d692d4de72986ea808f6e99813f',6);
INSERT INTO "hashes" VALUES('73cb3858a687a8494ca3323053016282f3dad39d42cf62ca4e79dda2aac7d9ac',3);
INSERT INTO "hashes" VALUES('87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7',1);
INSERT INTO "hashes" VALUES('87428fc522803d31065e7bce3cf03fe475096631e5e07bbd7a0fde60c4cf25c7',7);
INSERT INTO "hashes" VALUES('9f7a2296f41f3c7a62fe83025e73e0a33a60e8ffa9f44a745dd8bb3b7a7003b6',3);
INSERT INTO "hashes" VALUES('9f7a2296f41f3c7a62fe83025e73e0a33a60e8ffa9f44a745dd8bb3b7a7003b6',4);
INSERT INTO "hashes" VALUES('fd6641673e7f3bf6e80e4bc5401fcb2821a1e117206c8e1c65cef23a58dc37ff',5);
CREATE TABLE names (name TEXT, file INTEGER, PRIMARY KEY (name, file)) WITHOUT ROWID;
INSERT INTO "names" VALUES('a.txt',1);
INSERT INTO "names" VALUES('b.txt',2);
INSERT INTO "names" VALUES('all.zip',3);
INSERT INTO "names" VALUES('x.txt',3);
INSERT INTO "names" VALUES('all.zip',4);
INSERT INTO "names" VALUES('p.txt',5);
INSERT INTO "names" VALUES('b.txt',6);
INSERT INTO "names" VALUES('a.txt',7);
CREATE TABLE partners (name TEXT, file INTEGER, PRIMARY KEY (name, file)) WITHOUT ROWID;
INSERT INTO "partners" VALUES('acme',1);
INSERT INTO "partners" VALUES('acme',3);
INSERT INTO "partners" VALUES('acme',4);
INSERT INTO "partners" VALUES('acme',5);
INSERT INTO "partners" VALUES('acme',6);
INSERT INTO "partners" VALUES('acme',7);
INSERT INTO "partners" VALUES('bank',5);
INSERT INTO "partners" VALUES('file://',1);
INSERT INTO "partners" VALUES('file://',2);
INSERT INTO "partners" VALUES('file://',3);
INSERT INTO "partners" VALUES('file://',5);
INSERT INTO "partners" VALUES('file://',6);
INSERT INTO "partners" VALUES('replay://',7);
CREATE TABLE progress (log_id TEXT NOT NULL, position INTEGER NOT NULL);
INSERT INTO "progress" VALUES('4681c2a6',68);
CREATE TABLE steps (
    file INTEGER, position INTEGER, time TEXT, type TEXT, level TEXT, message TEXT, PRIMARY KEY (file, position)
) WITHOUT ROWID;
INSERT INTO "steps" VALUES(1,2,'2027-01-01T08:29:06.968949Z','file.found','info','found /srv/bus/in/a.txt');
INSERT INTO "steps" VALUES(1,4,'2027-01-01T08:29:06.977362Z','file.planned','info','stored 1 output to deliver');
INSERT INTO "steps" VALUES(1,9,'2027-01-01T08:29:06.988707Z','file.staged','info','2 bytes staged for /srv/bus/acme/a.txt');
INSERT INTO "steps" VALUES(1,10,'2027-01-01T08:29:06.991894Z','file.delivered','info','delivered to /srv/bus/acme/a.txt');
INSERT INTO "steps" VALUES(1,11,'2027-01-01T08:29:06.997656Z','file.retained','info','a copy is retained: ferrybus fetch 4d6ab6ddac0173ef');
INSERT INTO "steps" VALUES(1,12,'2027-01-01T08:29:07.000183Z','file.claimed','info','the source is still the file that was sent');
INSERT INTO "steps" VALUES(1,13,'2027-01-01T08:29:07.002399Z','file.disposed','info','the source is deleted');
INSERT INTO "steps" VALUES(2,3,'2027-01-01T08:29:06.969591Z','file.found','info','found /srv/bus/in/b.txt');
INSERT INTO "steps" VALUES(2,5,'2027-01-01T08:29:06.981985Z','file.planned','info','stored 1 output to deliver');
INSERT INTO "steps" VALUES(2,8,'2027-01-01T08:29:06.987331Z','file.failed','error','/srv/bus/acme/b.txt already exists. The file goes once that one is gone; or set ''if_exists'' to overwrite, append, skip or number.');
INSERT INTO "steps" VALUES(2,43,'2027-01-01T08:29:08.167881Z','file.set_aside','info','root sets it aside: it will not be sent; the source stays');
INSERT INTO "steps" VALUES(2,45,'2027-01-01T08:29:08.453974Z','file.kept','info','set aside: it is not sent unless it changes');
INSERT INTO "steps" VALUES(2,47,'2027-01-01T08:29:08.790933Z','file.forgotten','info','root says that it is to be sent as a new file');
INSERT INTO "steps" VALUES(3,18,'2027-01-01T08:29:07.260343Z','file.found','info','found /srv/bus/zipped/x.txt');
INSERT INTO "steps" VALUES(3,21,'2027-01-01T08:29:07.277710Z','file.bundled','info','it goes in the batch all.zip (dc283d6653d36560)');
INSERT INTO "steps" VALUES(3,25,'2027-01-01T08:29:07.289387Z','file.carried','info','went in the batch all.zip (dc283d6653d36560) to /srv/bus/acme/all.zip');
INSERT INTO "steps" VALUES(3,27,'2027-01-01T08:29:07.290811Z','file.claiming','info','claiming the source');
INSERT INTO "steps" VALUES(3,28,'2027-01-01T08:29:07.292084Z','file.claimed','info','the source is still the file that was sent');
INSERT INTO "steps" VALUES(3,29,'2027-01-01T08:29:07.292879Z','file.disposed','info','the source is deleted');
INSERT INTO "steps" VALUES(4,19,'2027-01-01T08:29:07.273945Z','file.found','info','a batch of 1 file');
INSERT INTO "steps" VALUES(4,20,'2027-01-01T08:29:07.277694Z','file.planned','info','stored 1 output to deliver');
INSERT INTO "steps" VALUES(4,23,'2027-01-01T08:29:07.285480Z','file.staged','info','128 bytes staged for /srv/bus/acme/all.zip');
INSERT INTO "steps" VALUES(4,24,'2027-01-01T08:29:07.288592Z','file.delivered','info','delivered to /srv/bus/acme/all.zip');
INSERT INTO "steps" VALUES(4,26,'2027-01-01T08:29:07.289369Z','file.disposed','info','the batch is through');
INSERT INTO "steps" VALUES(5,33,'2027-01-01T08:29:07.546428Z','file.found','info','found /srv/bus/prices/p.txt');
INSERT INTO "steps" VALUES(5,34,'2027-01-01T08:29:07.567116Z','file.planned','info','stored 1 output to deliver');
INSERT INTO "steps" VALUES(5,37,'2027-01-01T08:29:07.578113Z','file.staged','info','2 bytes staged for /srv/bus/acme/p.txt');
INSERT INTO "steps" VALUES(5,38,'2027-01-01T08:29:07.581446Z','file.delivered','info','delivered to /srv/bus/acme/p.txt');
INSERT INTO "steps" VALUES(5,39,'2027-01-01T08:29:07.582192Z','file.failed','error','failed for bank. bank: /srv/bus/bank/p.txt already exists. The file goes once that one is gone; or set ''if_exists'' to overwrite, append, skip or number.');
INSERT INTO "steps" VALUES(6,49,'2027-01-01T08:29:09.086625Z','file.found','info','found /srv/bus/in/b.txt');
INSERT INTO "steps" VALUES(6,50,'2027-01-01T08:29:09.098387Z','file.planned','info','stored 1 output to deliver');
INSERT INTO "steps" VALUES(6,52,'2027-01-01T08:29:09.114334Z','file.staged','info','2 bytes staged for /srv/bus/acme/b.txt');
INSERT INTO "steps" VALUES(6,53,'2027-01-01T08:29:09.127943Z','file.delivered','info','delivered to /srv/bus/acme/b.txt');
INSERT INTO "steps" VALUES(6,54,'2027-01-01T08:29:09.130481Z','file.retained','info','a copy is retained: ferrybus fetch ee9e8632772ad9d4');
INSERT INTO "steps" VALUES(6,55,'2027-01-01T08:29:09.132193Z','file.claimed','info','the source is still the file that was sent');
INSERT INTO "steps" VALUES(6,56,'2027-01-01T08:29:09.133702Z','file.disposed','info','the source is deleted');
INSERT INTO "steps" VALUES(7,60,'2027-01-01T08:29:09.496395Z','file.found','info','taken from the copy of 4d6ab6ddac0173ef');
INSERT INTO "steps" VALUES(7,61,'2027-01-01T08:29:09.496406Z','file.planned','info','to be delivered again');
INSERT INTO "steps" VALUES(7,62,'2027-01-01T08:29:09.496416Z','file.replayed','info','root replays it: lost');
INSERT INTO "steps" VALUES(7,64,'2027-01-01T08:29:09.504659Z','file.staged','info','2 bytes staged for /srv/bus/acme/a.txt');
INSERT INTO "steps" VALUES(7,65,'2027-01-01T08:29:09.509037Z','file.delivered','info','delivered to /srv/bus/acme/a.txt');
INSERT INTO "steps" VALUES(7,66,'2027-01-01T08:29:09.509885Z','file.disposed','info','the replay is over');
CREATE INDEX batches_by_time ON batches (started);
CREATE INDEX batches_by_transfer ON batches (transfer, started);
CREATE INDEX batches_by_state ON batches (state, started);
CREATE INDEX files_by_time ON files (found);
CREATE INDEX files_by_transfer ON files (transfer, found);
CREATE INDEX files_by_state ON files (state, found);
CREATE INDEX files_by_batch ON files (batch, found);
CREATE INDEX files_by_bundle ON files (bundled_in) WHERE bundled_in IS NOT NULL;
CREATE INDEX files_by_original ON files (replay_of) WHERE replay_of IS NOT NULL;
CREATE INDEX names_by_file ON names (file);
COMMIT;
PRAGMA user_version = 3;
