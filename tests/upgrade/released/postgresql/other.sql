INSERT INTO jobmaster_failure ("id","attempt","kind","error","traceback","worker_id","started_at","finished_at","job_id") VALUES
('1','1','error','ValueError: not at the first attempt','Traceback (most recent call last):
  File "/srv/project/tests/upgrade/project/jobs.py", line 60, in stumble
    raise ValueError("not at the first attempt")
ValueError: not at the first attempt
','01a2cc01-524e-7ce7-9f96-9dec95b35bd4','2026-12-31 12:09:28.563643+00','2026-12-31 12:09:28.585189+00','01a2cc01-50b3-73c3-8ca4-bace0c327530'),
('2','1','error','ValueError: not at the first attempt','Traceback (most recent call last):
  File "/srv/project/tests/upgrade/project/jobs.py", line 60, in stumble
    raise ValueError("not at the first attempt")
ValueError: not at the first attempt
','01a2cc01-524e-7ce7-9f96-9dec95b35bd4','2026-12-31 12:09:28.569751+00','2026-12-31 12:09:28.576133+00','01a2cc01-50b3-79d0-8ce8-81bff41fdc9a'),
('3','1','error','ValueError: not at the first attempt','Traceback (most recent call last):
  File "/srv/project/tests/upgrade/project/jobs.py", line 60, in stumble
    raise ValueError("not at the first attempt")
ValueError: not at the first attempt
','01a2cc01-524e-7ce7-9f96-9dec95b35bd4','2026-12-31 12:09:28.567822+00','2026-12-31 12:09:28.584501+00','01a2cc01-50b3-7ed3-8dd6-b1181637b6ac');
INSERT INTO jobmaster_job ("id","cluster","name","args","kwargs","metadata","shape","status","lane","priority","run_after","timeout","max_retries","retry_delay","on_failure","attempts","retries_used","result","error","progress","log_lines","created_at","started_at","finished_at","claim","worker_id","slot_held_until","recovered","cancel_requested","unique_key","absorbs_duplicates","singleton_key","concurrency_key","concurrency_limit","rate_key","rate_limit","rate_period","allow_failed_dependencies","blocked_on","scheduled_for","scheduled_zone","overlap","schedule_id") VALUES
('01a2cc01-50b1-7468-8956-a98304e353f5','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving copied"}','3377013218606746119','succeeded','default','3','2026-12-31 12:09:27.985365+00','00:05:00','7',NULL,NULL,'1','0',NULL,'','{"done": 3, "total": 4, "message": "nearly there"}','2','2026-12-31 12:09:27.985365+00','2026-12-31 12:09:28.542775+00','2026-12-31 12:09:28.548137+00',NULL,'01a2cc01-5253-7a8e-8b32-7f66556176dd',NULL,'false','false',NULL,'false',NULL,NULL,NULL,NULL,NULL,NULL,'false','moving:in:01a2cc0161fa764b82643f74654d2a35',NULL,NULL,NULL,NULL),
('01a2cc01-50b1-7a45-870c-4a60b1fcf62c','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving departed"}','3377013218606746119','succeeded','default','3','2026-12-31 12:09:27.985718+00','00:05:00','7',NULL,NULL,'1','0',NULL,'','{"done": 3, "total": 4, "message": "nearly there"}','2','2026-12-31 12:09:27.985718+00','2026-12-31 12:09:28.570492+00','2026-12-31 12:09:28.586525+00',NULL,'01a2cc01-5253-7a8e-8b32-7f66556176dd',NULL,'false','false',NULL,'false',NULL,NULL,NULL,NULL,NULL,NULL,'false','moving:in:01a2cc01622c70bb9d5489b2a9224f34',NULL,NULL,NULL,NULL),
('01a2cc01-50b1-7f10-826b-7309894b93d6','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving activated"}','3377013218606746119','succeeded','default','3','2026-12-31 12:09:27.98601+00','00:05:00','7',NULL,NULL,'1','0',NULL,'','{"done": 3, "total": 4, "message": "nearly there"}','2','2026-12-31 12:09:27.98601+00','2026-12-31 12:09:28.560437+00','2026-12-31 12:09:28.560966+00',NULL,'01a2cc01-5253-7a8e-8b32-7f66556176dd',NULL,'false','false',NULL,'false',NULL,NULL,NULL,NULL,NULL,NULL,'false',NULL,NULL,NULL,NULL,NULL),
('01a2cc01-50b2-73b6-951c-41d149560630','attic','chatter','["hunter2-hunter2"]','{}','{"label": "archiving archived"}','3377013218606746119','succeeded','default','3','2026-12-31 12:09:27.986301+00','00:05:00','7',NULL,NULL,'1','0',NULL,'','{"done": 3, "total": 4, "message": "nearly there"}','2','2026-12-31 12:09:27.986301+00','2026-12-31 12:09:28.568524+00','2026-12-31 12:09:28.569992+00',NULL,'01a2cc01-5253-7a8e-8b32-7f66556176dd',NULL,'false','false',NULL,'false',NULL,NULL,NULL,NULL,NULL,NULL,'false',NULL,NULL,NULL,NULL,NULL),
('01a2cc01-50b3-73c3-8ca4-bace0c327530','new','stumble','[]','{}','{"label": "moving copied"}','246632457716003571','blocked','default','3','2026-12-31 13:09:28.585189+00','00:01:00','3','[3600.0]',NULL,'1','1',NULL,'ValueError: not at the first attempt',NULL,'1','2026-12-31 12:09:27.987323+00','2026-12-31 12:09:28.563643+00',NULL,NULL,'01a2cc01-524e-7ce7-9f96-9dec95b35bd4',NULL,'false','false',NULL,'false',NULL,'copied','1',NULL,NULL,NULL,'false','moving:in:01a2cc0161dc7381879286fdfe5db9b8',NULL,NULL,NULL,NULL),
('01a2cc01-50b3-79d0-8ce8-81bff41fdc9a','new','stumble','[]','{}','{"label": "moving departed"}','246632457716003571','blocked','default','3','2026-12-31 13:09:28.576133+00','00:01:00','3','[3600.0]',NULL,'1','1',NULL,'ValueError: not at the first attempt',NULL,'1','2026-12-31 12:09:27.987692+00','2026-12-31 12:09:28.569751+00',NULL,NULL,'01a2cc01-524e-7ce7-9f96-9dec95b35bd4',NULL,'false','false',NULL,'false',NULL,'departed','1',NULL,NULL,NULL,'false','moving:in:01a2cc01620c737687dffb6668049c79',NULL,NULL,NULL,NULL),
('01a2cc01-50b3-7ed3-8dd6-b1181637b6ac','new','stumble','[]','{}','{"label": "moving activated"}','246632457716003571','held','default','3','2026-12-31 13:09:28.584501+00','00:01:00','3','[3600.0]',NULL,'1','1',NULL,'ValueError: not at the first attempt',NULL,'1','2026-12-31 12:09:27.987999+00','2026-12-31 12:09:28.567822+00',NULL,NULL,'01a2cc01-524e-7ce7-9f96-9dec95b35bd4',NULL,'false','false',NULL,'false',NULL,'activated','1',NULL,NULL,NULL,'false',NULL,NULL,NULL,NULL,NULL),
('01a2cc01-61d9-7fe4-81f7-45406e543697','new','reindex','[1]','{}','{"label": "unique, moving copied"}','7774974296994692453','blocked','default','3','2027-03-01 12:09:32.378392+00','00:01:00','3',NULL,NULL,'0','0',NULL,'',NULL,'0','2026-12-31 12:09:32.378392+00',NULL,NULL,NULL,NULL,NULL,'false','false','product:1','false',NULL,NULL,NULL,NULL,NULL,NULL,'false','moving:in:01a2cc0161dc7381879286fdfe5db9b8',NULL,NULL,NULL,NULL),
('01a2cc01-6209-7d05-8bd3-f87f357dbdea','new','reindex','[2]','{}','{"label": "unique, moving departed"}','7774974296994692453','blocked','default','3','2027-03-01 12:09:32.426197+00','00:01:00','3',NULL,NULL,'0','0',NULL,'',NULL,'0','2026-12-31 12:09:32.426197+00',NULL,NULL,NULL,NULL,NULL,'false','false','product:2','false',NULL,NULL,NULL,NULL,NULL,NULL,'false','moving:in:01a2cc01620c737687dffb6668049c79',NULL,NULL,NULL,NULL),
('01a2cc01-623d-7a90-95c5-51828f5a97d0','new','reindex','[3]','{}','{"label": "unique, moving activated"}','7774974296994692453','held','default','3','2027-03-01 12:09:32.478048+00','00:01:00','3',NULL,NULL,'0','0',NULL,'',NULL,'0','2026-12-31 12:09:32.478048+00',NULL,NULL,NULL,NULL,NULL,'false','false','product:3','true',NULL,NULL,NULL,NULL,NULL,NULL,'false',NULL,NULL,NULL,NULL,NULL);
INSERT INTO jobmaster_log ("id","cluster","attempt","created_at","level","logger","message","job_id") VALUES
('1','new','1','2026-12-31 12:09:28.57909+00','20','project','attempt 1','01a2cc01-50b3-73c3-8ca4-bace0c327530'),
('2','attic','1','2026-12-31 12:09:28.542352+00','20','project','Grüße, 世界','01a2cc01-50b1-7468-8956-a98304e353f5'),
('3','attic','1','2026-12-31 12:09:28.542594+00','30','project','It''s
<b>two</b> lines; 100%','01a2cc01-50b1-7468-8956-a98304e353f5'),
('4','new','1','2026-12-31 12:09:28.573849+00','20','project','attempt 1','01a2cc01-50b3-79d0-8ce8-81bff41fdc9a'),
('5','attic','1','2026-12-31 12:09:28.586003+00','20','project','Grüße, 世界','01a2cc01-50b1-7a45-870c-4a60b1fcf62c'),
('6','attic','1','2026-12-31 12:09:28.58631+00','30','project','It''s
<b>two</b> lines; 100%','01a2cc01-50b1-7a45-870c-4a60b1fcf62c'),
('7','new','1','2026-12-31 12:09:28.582862+00','20','project','attempt 1','01a2cc01-50b3-7ed3-8dd6-b1181637b6ac'),
('8','attic','1','2026-12-31 12:09:28.56079+00','20','project','Grüße, 世界','01a2cc01-50b1-7f10-826b-7309894b93d6'),
('9','attic','1','2026-12-31 12:09:28.56089+00','30','project','It''s
<b>two</b> lines; 100%','01a2cc01-50b1-7f10-826b-7309894b93d6'),
('10','attic','1','2026-12-31 12:09:28.568867+00','20','project','Grüße, 世界','01a2cc01-50b2-73b6-951c-41d149560630'),
('11','attic','1','2026-12-31 12:09:28.569854+00','30','project','It''s
<b>two</b> lines; 100%','01a2cc01-50b2-73b6-951c-41d149560630');
INSERT INTO jobmaster_schedule ("id","name","cluster","job_name","args","kwargs","cron","every","time_zone","start_at","end_at","status","misfire","max_catch_up","overlap","singleton_key","lane","priority","timeout","max_retries","retry_delay","metadata","next_run_at","cursor_timing","cursor_zone","last_run_at","created_at","retired_at","quarantine","from_code","code_digest","moving") VALUES
('01a2cc01-61bb-7571-8af6-2e4ed6a94e72','moving schedule copied','new','echo','[]','{}','0 3 * * *','','',NULL,NULL,'active','catch_up',NULL,'skip','','',NULL,NULL,NULL,NULL,'{"label": "moving schedule copied"}','2027-01-01 03:00:00+00','0 3 * * *||','UTC',NULL,'2026-12-31 12:09:32.349007+00',NULL,'','false','','in:01a2cc0161f17aeb81196c6876d9e722'),
('01a2cc01-61bd-7cfe-9f96-c88445365a93','moving schedule departed','new','echo','[]','{}','0 3 * * *','','',NULL,NULL,'active','catch_up',NULL,'skip','','',NULL,NULL,NULL,NULL,'{"label": "moving schedule departed"}','2027-01-01 03:00:00+00','0 3 * * *||','UTC',NULL,'2026-12-31 12:09:32.35144+00',NULL,'','false','','in:01a2cc016222799699281a323e0d2159'),
('01a2cc01-61c0-7508-856a-144aa3271f29','moving schedule activated','new','echo','[]','{}','0 3 * * *','','',NULL,NULL,'active','catch_up',NULL,'skip','','',NULL,NULL,NULL,NULL,'{"label": "moving schedule activated"}','2027-01-01 03:00:00+00','0 3 * * *||','UTC',NULL,'2026-12-31 12:09:32.353934+00',NULL,'','false','','');
INSERT INTO jobmaster_worker ("id","cluster","hostname","pid","version","runs_jobs","coordinates","cron_enabled","lanes","job_names","started_at","heartbeat_at","lease_until","stop_requested") VALUES
('01a2cc01-59f9-7ce4-9171-25dc1bccd54b','new','host','18819','0.1.0','true','true','true','{"*": 10, "cron": 4}','["alert", "chatter", "echo", "linger", "misbehave", "old_echo", "reindex", "resize", "stumble", "summarise"]','2026-12-31 12:09:30.380888+00','2026-12-31 12:09:30.380888+00','2026-12-31 12:10:30.380888+00','false');
INSERT INTO django_migrations ("id","app","name","applied") VALUES
('1','jobmaster','0001_initial','2026-12-31 12:09:27.461416+00');
SELECT setval('django_migrations_id_seq', 1);
SELECT setval('jobmaster_failure_id_seq', 3);
SELECT setval('jobmaster_log_id_seq', 11);
