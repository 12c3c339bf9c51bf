-- A history as format 1 writes it. Never rewrite this file: it stands for what users have stored.
PRAGMA application_id = 1685353332;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE results (
        run INTEGER PRIMARY KEY, first_test INTEGER NOT NULL, outcomes BLOB NOT NULL, durations BLOB NOT NULL,
        errors BLOB NOT NULL, notes BLOB NOT NULL, tracebacks BLOB NOT NULL);
INSERT INTO "results" VALUES(1,0,X'789C6364E4E10600002E001A',X'789C4B4B4B4BD30302000C300251',X'789C5B9897B904000548021D',X'789C6DCC310E80200C05D0AB983F338823BBA7300C44AB21066ADA6E86BBDB03B8BEE1BDE86CA448DB8B46AAE52224AC222C69528CF0C3DC7742C05DFBE1585449AC72772A66D41EF30E4BC4C8017C7A3D8798C70775322295',X'789CABAE0500017500F9');
INSERT INTO "results" VALUES(2,0,X'789C63E4E2610400003F0019',X'789C4B4B4B4BD30302000C300251',X'789C733CBC350E0005190218',X'789CAB56CACB2F492D56B28AAE56CA4D2D2E4E4C4F55B252722D2ACA2FB2527054D251CACECC4B018A241617A7169564E6E729D5EA605159AC541BABA3949F0634C740C730B6160001281C6E',X'789CABAE0500017500F9');
INSERT INTO "results" VALUES(3,4,X'789CB30200003B003B',X'789C73F0020000CC008B',X'789C7BF963D33C0008920332',X'789C2DCD410A83400C85E1AB48D65AAACBD9BBEA118A8B60A30C3A19C8A49441BC7B9FE0F2FFC8230769762914DE0725298557A1402FA9A359B6D0F4D4D216F503944B90E51BFD3AB2A82B92678F59D1CBCE5B0588BA5574FEE9A372DAC3004488DDA3CE85139D1374C1E3E774FE0191462B83',X'789CAB563251B252CAC9CC4B553057AA05001C9003EE');
CREATE TABLE runs (
        number INTEGER PRIMARY KEY AUTOINCREMENT, label TEXT NOT NULL, virtual_gpus INTEGER NOT NULL,
        started TEXT NOT NULL, identity TEXT NOT NULL, tests_commit TEXT, torch_commit TEXT,
        tests INTEGER NOT NULL, about TEXT NOT NULL);
INSERT INTO "runs" VALUES(1,'rocm',0,'2026-01-01T00:00:00.000000+00:00','c0b186d711a2f2c03bd8ba38878ae8fb','601c6ee68bc49ab39ce752758e6e1a7514f2c420','964c6b37bbda0e4d0c233b0b1c624929dce7f054',4,'{"branch": null, "dirty": null, "host": null, "job_url": null, "run_id": null, "suites": [], "selection": null, "finished": true, "lifted": false, "local": false, "machine": null, "shard": null, "reruns": []}');
INSERT INTO "runs" VALUES(2,'rocm',0,'2026-01-02T00:00:00.000000+00:00','1a12e375833a3136cb175558590d1482','fb1505ab209601d84ccdfb5fcb448d16244bd63c','c970ace709d99f9a4db3c76290aaf3226cde6def',4,'{"branch": null, "dirty": null, "host": null, "job_url": null, "run_id": null, "suites": [], "selection": null, "finished": true, "lifted": false, "local": false, "machine": null, "shard": null, "reruns": []}');
INSERT INTO "runs" VALUES(3,'cuda',1,'2026-01-05T10:00:00.000000+00:00','run run 1/1','abc','def',1,'{"branch": "main", "dirty": false, "host": "host", "job_url": "https://ci.example/1", "run_id": "run", "suites": ["ring"], "selection": "", "finished": true, "lifted": false, "local": false, "machine": {"platform": "cuda", "gpus": 4, "sm": null, "arch": null, "gpu_name": null, "gpu_memory_gb": null, "bf16": false, "fp8": false, "torch": null, "cuda": null, "rocm": null, "python": null, "os": null, "backends": [], "virtual_gpus": true, "name": null, "cost_per_hour": null}, "shard": {"index": 1, "count": 1, "plan": "plan"}, "reruns": [["ring", ["--suite", "ring.yaml"], ""]]}');
CREATE TABLE tests (
        first INTEGER PRIMARY KEY, count INTEGER NOT NULL, scope TEXT NOT NULL, guessed INTEGER NOT NULL,
        names BLOB NOT NULL);
INSERT INTO "tests" VALUES(0,4,'["test_a.py",["TestA"],[]]',1,X'789C8B562A492D2E894F54D2813092608C64182345291600EABB0C53');
INSERT INTO "tests" VALUES(4,1,'["test_x.py",["T"],[["backend","gloo"]]]',0,X'789C8B562A492D2E894F528A05001366037E');
CREATE INDEX tests_by_scope ON tests (scope);
CREATE INDEX runs_by_identity ON runs (identity);
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('runs',3);
COMMIT;
