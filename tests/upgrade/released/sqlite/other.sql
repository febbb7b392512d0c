INSERT INTO jobmaster_failure ("id","attempt","kind","error","traceback","worker_id","started_at","finished_at","job_id") VALUES
(1,1,'error','ValueError: not at the first attempt','Traceback (most recent call last):
  File "/srv/project/tests/upgrade/project/jobs.py", line 60, in stumble
    raise ValueError("not at the first attempt")
ValueError: not at the first attempt
','01a2cc011c727ec58f8cc5e230e1197f','2026-12-31 12:09:14.756454','2026-12-31 12:09:14.763170','01a2cc011a7b78b087e692a58823ccdf'),
(2,1,'error','ValueError: not at the first attempt','Traceback (most recent call last):
  File "/srv/project/tests/upgrade/project/jobs.py", line 60, in stumble
    raise ValueError("not at the first attempt")
ValueError: not at the first attempt
','01a2cc011c727ec58f8cc5e230e1197f','2026-12-31 12:09:14.765516','2026-12-31 12:09:14.772691','01a2cc011a7c78ec8615f5b1d4dea8d5'),
(3,1,'error','ValueError: not at the first attempt','Traceback (most recent call last):
  File "/srv/project/tests/upgrade/project/jobs.py", line 60, in stumble
    raise ValueError("not at the first attempt")
ValueError: not at the first attempt
','01a2cc011c727ec58f8cc5e230e1197f','2026-12-31 12:09:14.770909','2026-12-31 12:09:14.774110','01a2cc011a7d7e6293f2b5b099173576');
INSERT INTO jobmaster_job ("id","cluster","name","args","kwargs","metadata","shape","status","lane","priority","run_after","timeout","max_retries","retry_delay","on_failure","attempts","retries_used","result","error","progress","log_lines","created_at","started_at","finished_at","claim","worker_id","slot_held_until","recovered","cancel_requested","unique_key","absorbs_duplicates","singleton_key","concurrency_key","concurrency_limit","rate_key","rate_limit","rate_period","allow_failed_dependencies","blocked_on","scheduled_for","scheduled_zone","overlap","schedule_id") VALUES
('01a2cc011a76776992ebb56abe5d4645','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving copied"}',3377013218606746119,'succeeded','default',3,'2026-12-31 12:09:14.102499',300000000,7,NULL,NULL,1,0,NULL,'','{"done": 3, "total": 4, "message": "nearly there"}',2,'2026-12-31 12:09:14.102499','2026-12-31 12:09:14.739961','2026-12-31 12:09:14.749876',NULL,'01a2cc011c7b71b68d50fa93593dc60c',NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'moving:in:01a2cc012b7d714592d8d6e26c2e46a0',NULL,NULL,NULL,NULL),
('01a2cc011a77772d88b2737dd9fdccc1','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving departed"}',3377013218606746119,'succeeded','default',3,'2026-12-31 12:09:14.103482',300000000,7,NULL,NULL,1,0,NULL,'','{"done": 3, "total": 4, "message": "nearly there"}',2,'2026-12-31 12:09:14.103482','2026-12-31 12:09:14.854374','2026-12-31 12:09:14.857052',NULL,'01a2cc011c7b71b68d50fa93593dc60c',NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,'moving:in:01a2cc012b9f745f8be6a534abef510f',NULL,NULL,NULL,NULL),
('01a2cc011a7878258e61a2f98127e3a5','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving activated"}',3377013218606746119,'succeeded','default',3,'2026-12-31 12:09:14.104542',300000000,7,NULL,NULL,1,0,NULL,'','{"done": 3, "total": 4, "message": "nearly there"}',2,'2026-12-31 12:09:14.104542','2026-12-31 12:09:14.854332','2026-12-31 12:09:14.854865',NULL,'01a2cc011c7b71b68d50fa93593dc60c',NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL),
('01a2cc011a7977528535241a453235c8','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving archived"}',3377013218606746119,'succeeded','default',3,'2026-12-31 12:09:14.105489',300000000,7,NULL,NULL,1,0,NULL,'','{"done": 3, "total": 4, "message": "nearly there"}',2,'2026-12-31 12:09:14.105489','2026-12-31 12:09:14.861323','2026-12-31 12:09:14.861753',NULL,'01a2cc011c7b71b68d50fa93593dc60c',NULL,0,0,NULL,0,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL),
('01a2cc011a7b78b087e692a58823ccdf','new','stumble','[]','{}','{"label": "moving copied"}',246632457716003571,'blocked','default',3,'2026-12-31 13:09:14.763170',60000000,3,'[3600.0]',NULL,1,1,NULL,'ValueError: not at the first attempt',NULL,1,'2026-12-31 12:09:14.107584','2026-12-31 12:09:14.756454',NULL,NULL,'01a2cc011c727ec58f8cc5e230e1197f',NULL,0,0,NULL,0,NULL,'copied',1,NULL,NULL,NULL,0,'moving:in:01a2cc012b6a7e5991e36bfd999ba197',NULL,NULL,NULL,NULL),
('01a2cc011a7c78ec8615f5b1d4dea8d5','new','stumble','[]','{}','{"label": "moving departed"}',246632457716003571,'blocked','default',3,'2026-12-31 13:09:14.772691',60000000,3,'[3600.0]',NULL,1,1,NULL,'ValueError: not at the first attempt',NULL,1,'2026-12-31 12:09:14.108591','2026-12-31 12:09:14.765516',NULL,NULL,'01a2cc011c727ec58f8cc5e230e1197f',NULL,0,0,NULL,0,NULL,'departed',1,NULL,NULL,NULL,0,'moving:in:01a2cc012b8d75a18837966f2c924190',NULL,NULL,NULL,NULL),
('01a2cc011a7d7e6293f2b5b099173576','new','stumble','[]','{}','{"label": "moving activated"}',246632457716003571,'held','default',3,'2026-12-31 13:09:14.774110',60000000,3,'[3600.0]',NULL,1,1,NULL,'ValueError: not at the first attempt',NULL,1,'2026-12-31 12:09:14.109933','2026-12-31 12:09:14.770909',NULL,NULL,'01a2cc011c727ec58f8cc5e230e1197f',NULL,0,0,NULL,0,NULL,'activated',1,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL),
('01a2cc012b6877b189d1d121d58f6c5a','new','reindex','[1]','{}','{"label": "unique, moving copied"}',7774974296994692453,'blocked','default',3,'2027-03-01 12:09:18.440593',60000000,3,NULL,NULL,0,0,NULL,'',NULL,0,'2026-12-31 12:09:18.440593',NULL,NULL,NULL,NULL,NULL,0,0,'product:1',0,NULL,NULL,NULL,NULL,NULL,NULL,0,'moving:in:01a2cc012b6a7e5991e36bfd999ba197',NULL,NULL,NULL,NULL),
('01a2cc012b8a785f9752b377779b2677','new','reindex','[2]','{}','{"label": "unique, moving departed"}',7774974296994692453,'blocked','default',3,'2027-03-01 12:09:18.474630',60000000,3,NULL,NULL,0,0,NULL,'',NULL,0,'2026-12-31 12:09:18.474630',NULL,NULL,NULL,NULL,NULL,0,0,'product:2',0,NULL,NULL,NULL,NULL,NULL,NULL,0,'moving:in:01a2cc012b8d75a18837966f2c924190',NULL,NULL,NULL,NULL),
('01a2cc012bac7601829353061738c71c','new','reindex','[3]','{}','{"label": "unique, moving activated"}',7774974296994692453,'held','default',3,'2027-03-01 12:09:18.508483',60000000,3,NULL,NULL,0,0,NULL,'',NULL,0,'2026-12-31 12:09:18.508483',NULL,NULL,NULL,NULL,NULL,0,0,'product:3',1,NULL,NULL,NULL,NULL,NULL,NULL,0,NULL,NULL,NULL,NULL,NULL);
INSERT INTO jobmaster_log ("id","cluster","attempt","created_at","level","logger","message","job_id") VALUES
(1,'new',1,'2026-12-31 12:09:14.758211',20,'project','attempt 1','01a2cc011a7b78b087e692a58823ccdf'),
(2,'attic',1,'2026-12-31 12:09:14.748365',20,'project','Grüße, 世界','01a2cc011a76776992ebb56abe5d4645'),
(3,'attic',1,'2026-12-31 12:09:14.749339',30,'project','It''s
<b>two</b> lines; 100%','01a2cc011a76776992ebb56abe5d4645'),
(4,'new',1,'2026-12-31 12:09:14.769708',20,'project','attempt 1','01a2cc011a7c78ec8615f5b1d4dea8d5'),
(5,'attic',1,'2026-12-31 12:09:14.855299',20,'project','Grüße, 世界','01a2cc011a77772d88b2737dd9fdccc1'),
(6,'attic',1,'2026-12-31 12:09:14.855706',30,'project','It''s
<b>two</b> lines; 100%','01a2cc011a77772d88b2737dd9fdccc1'),
(7,'new',1,'2026-12-31 12:09:14.772701',20,'project','attempt 1','01a2cc011a7d7e6293f2b5b099173576'),
(8,'attic',1,'2026-12-31 12:09:14.854678',20,'project','Grüße, 世界','01a2cc011a7878258e61a2f98127e3a5'),
(9,'attic',1,'2026-12-31 12:09:14.854786',30,'project','It''s
<b>two</b> lines; 100%','01a2cc011a7878258e61a2f98127e3a5'),
(10,'attic',1,'2026-12-31 12:09:14.861587',20,'project','Grüße, 世界','01a2cc011a7977528535241a453235c8'),
(11,'attic',1,'2026-12-31 12:09:14.861687',30,'project','It''s
<b>two</b> lines; 100%','01a2cc011a7977528535241a453235c8');
INSERT INTO jobmaster_schedule ("id","name","cluster","job_name","args","kwargs","cron","every","time_zone","start_at","end_at","status","misfire","max_catch_up","overlap","singleton_key","lane","priority","timeout","max_retries","retry_delay","metadata","next_run_at","cursor_timing","cursor_zone","last_run_at","created_at","retired_at","quarantine","from_code","code_digest","moving") VALUES
('01a2cc012b4d7a1495d9b9ae6108b6f6','moving schedule copied','new','echo','[]','{}','0 3 * * *','','',NULL,NULL,'active','catch_up',NULL,'skip','','',NULL,NULL,NULL,NULL,'{"label": "moving schedule copied"}','2027-01-01 03:00:00','0 3 * * *||','UTC',NULL,'2026-12-31 12:09:18.414837',NULL,'',0,'','in:01a2cc012b77783b84dda5a1f31c0fc9'),
('01a2cc012b4f79379920e60030f35f5c','moving schedule departed','new','echo','[]','{}','0 3 * * *','','',NULL,NULL,'active','catch_up',NULL,'skip','','',NULL,NULL,NULL,NULL,'{"label": "moving schedule departed"}','2027-01-01 03:00:00','0 3 * * *||','UTC',NULL,'2026-12-31 12:09:18.416652',NULL,'',0,'','in:01a2cc012b98783b8c9b6424be687f00'),
('01a2cc012b5175ad9bb796c7f8bac57f','moving schedule activated','new','echo','[]','{}','0 3 * * *','','',NULL,NULL,'active','catch_up',NULL,'skip','','',NULL,NULL,NULL,NULL,'{"label": "moving schedule activated"}','2027-01-01 03:00:00','0 3 * * *||','UTC',NULL,'2026-12-31 12:09:18.418385',NULL,'',0,'','');
INSERT INTO jobmaster_worker ("id","cluster","hostname","pid","version","runs_jobs","coordinates","cron_enabled","lanes","job_names","started_at","heartbeat_at","lease_until","stop_requested") VALUES
('01a2cc01237076c294842a5aac605eed','new','host',18657,'0.1.0',1,1,1,'{"*": 10, "cron": 4}','["alert", "chatter", "echo", "linger", "misbehave", "old_echo", "reindex", "resize", "stumble", "summarise"]','2026-12-31 12:09:16.408653','2026-12-31 12:09:16.408653','2026-12-31 12:10:16.408653',0);
INSERT INTO django_migrations ("id","app","name","applied") VALUES
(1,'jobmaster','0001_initial','2026-12-31 12:09:13.535454');
