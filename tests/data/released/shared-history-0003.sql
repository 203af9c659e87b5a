BEGIN TRANSACTION;
CREATE TABLE cases (
	run_id VARCHAR(64) NOT NULL, 
	position INTEGER NOT NULL, 
	kernel VARCHAR(64) NOT NULL, 
	verdict VARCHAR(16) NOT NULL, 
	threshold FLOAT NOT NULL, 
	time_us FLOAT, 
	baseline_us FLOAT, 
	rounds_us JSON NOT NULL, 
	detail JSON NOT NULL, 
	started_at DATETIME NOT NULL, 
	series_id VARCHAR(32), 
	number INTEGER, 
	rerun BOOLEAN NOT NULL, 
	CONSTRAINT pk_cases PRIMARY KEY (run_id, position), 
	CONSTRAINT fk_cases_run_id FOREIGN KEY(run_id) REFERENCES runs (id), 
	CONSTRAINT fk_cases_series_id FOREIGN KEY(series_id) REFERENCES series (id)
);
INSERT INTO "cases" VALUES('3c4a865ab6b844c2beb132ce1e465ce4',0,'blur','new',0.02,200.0,NULL,'[200.0, 200.0, 200.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 13:06:05.954382','da030dc1821531fc54cf',1,0);
INSERT INTO "cases" VALUES('5372f27ea8ac49098f64f976b6c0a34c',0,'blur','regression',0.02,260.0,200.0,'[260.0, 260.0, 260.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 14:06:05.954382','da030dc1821531fc54cf',2,0);
INSERT INTO "cases" VALUES('31990e18ee4a4dfdb93f65db680905aa',0,'blur','faster',0.02,200.0,260.0,'[200.0, 200.0, 200.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 15:06:05.954382','da030dc1821531fc54cf',3,0);
INSERT INTO "cases" VALUES('187e145548234958849fd412b8505e04',0,'blur','regression',0.02,260.0,200.0,'[260.0, 260.0, 260.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 16:06:05.954382','da030dc1821531fc54cf',4,1);
INSERT INTO "cases" VALUES('63b0507a602e4dc99a21411f4befdb31',0,'blur','pass',0.02,200.0,200.0,'[200.0, 200.0, 200.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 17:06:05.954382','da030dc1821531fc54cf',5,0);
INSERT INTO "cases" VALUES('4069546056c2440ead4a040151574f29',0,'blur','regression',0.02,300.0,200.0,'[300.0, 300.0, 300.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 18:06:05.954382','da030dc1821531fc54cf',6,0);
INSERT INTO "cases" VALUES('c5a2c689d9e44a10b156f6583cbac70e',0,'blur','regression',0.02,330.0,200.0,'[330.0, 330.0, 330.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 19:06:05.954382','da030dc1821531fc54cf',7,0);
INSERT INTO "cases" VALUES('7d502436991f4e8fb7a4e53712bd3684',0,'blur','new',0.02,200.5,NULL,'[200.5, 200.5, 200.5]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32", "segments": null}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 20:06:05.954382','370886b4afa4f2e6a432',1,0);
INSERT INTO "cases" VALUES('e923c4058ff74bc4852cacb7f2d3c9ae',0,'blur','regression',0.02,500.0,200.0,'[500, 500, 500]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-24 21:06:05.954382',NULL,NULL,0);
CREATE TABLE devices (
	id VARCHAR(200) NOT NULL, 
	description JSON NOT NULL, 
	driver TEXT NOT NULL, 
	compiler TEXT NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (id)
);
CREATE TABLE fingerprints (
	id VARCHAR(32) NOT NULL, 
	device VARCHAR(200) NOT NULL, 
	driver TEXT NOT NULL, 
	compiler TEXT NOT NULL, 
	timing TEXT NOT NULL, 
	variant VARCHAR(64) NOT NULL, 
	source VARCHAR(64) NOT NULL, 
	CONSTRAINT pk_fingerprints PRIMARY KEY (id), 
	CONSTRAINT fk_fingerprints_device FOREIGN KEY(device) REFERENCES devices (id)
);
CREATE TABLE jobs (
	id VARCHAR(32) NOT NULL, 
	"key" VARCHAR(32) NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	kernel VARCHAR(64) NOT NULL, 
	device VARCHAR(200) NOT NULL, 
	budget JSON NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	submitted_by TEXT NOT NULL, 
	submitted_at DATETIME NOT NULL, 
	finished_at DATETIME, 
	cancelled_by TEXT, 
	CONSTRAINT pk_jobs PRIMARY KEY (id)
);
CREATE TABLE kernels (
	name VARCHAR(64) NOT NULL, 
	description JSON NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (name)
);
CREATE TABLE pins (
	id VARCHAR(32) NOT NULL, 
	problem_id VARCHAR(32) NOT NULL, 
	device VARCHAR(200) NOT NULL, 
	trial_id VARCHAR(32) NOT NULL, 
	note TEXT NOT NULL, 
	pinned_by TEXT NOT NULL, 
	pinned_at DATETIME NOT NULL, 
	unpinned_by TEXT, 
	unpinned_at DATETIME, 
	CONSTRAINT pk_pins PRIMARY KEY (id), 
	CONSTRAINT fk_pins_problem_id FOREIGN KEY(problem_id) REFERENCES problems (id), 
	CONSTRAINT fk_pins_device FOREIGN KEY(device) REFERENCES devices (id), 
	CONSTRAINT fk_pins_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id)
);
CREATE TABLE problems (
	id VARCHAR(32) NOT NULL, 
	kernel VARCHAR(64) NOT NULL, 
	fields JSON NOT NULL, revision BIGINT DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_problems PRIMARY KEY (id), 
	CONSTRAINT fk_problems_kernel FOREIGN KEY(kernel) REFERENCES kernels (name)
);
CREATE TABLE regressions (
	id VARCHAR(32) NOT NULL, 
	series VARCHAR(32) NOT NULL, 
	kind VARCHAR(16) NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	good_commit TEXT NOT NULL, 
	bad_commit TEXT NOT NULL, 
	before_us FLOAT NOT NULL, 
	after_us FLOAT NOT NULL, 
	run VARCHAR(64) NOT NULL, 
	opened_at DATETIME NOT NULL, 
	note TEXT NOT NULL, 
	acknowledged_by TEXT, 
	acknowledged_at DATETIME, 
	closed_commit TEXT, 
	closed_at DATETIME, 
	good_run VARCHAR(64), 
	bad_run VARCHAR(64) NOT NULL, 
	accepted_run VARCHAR(64), 
	recovered_run VARCHAR(64), 
	CONSTRAINT pk_regressions PRIMARY KEY (id), 
	CONSTRAINT fk_regressions_series FOREIGN KEY(series) REFERENCES series (id), 
	CONSTRAINT fk_regressions_run FOREIGN KEY(run) REFERENCES runs (id)
);
INSERT INTO "regressions" VALUES('20ba7a39758d7215481b','da030dc1821531fc54cf','step','closed','i0','s0',200.0,260.0,'5372f27ea8ac49098f64f976b6c0a34c','2026-12-29 13:06:06.150060','speech is larger — é','ann','2026-12-29 13:06:06.155183','i1','2026-12-29 13:06:06.168109','3c4a865ab6b844c2beb132ce1e465ce4','5372f27ea8ac49098f64f976b6c0a34c','5372f27ea8ac49098f64f976b6c0a34c','31990e18ee4a4dfdb93f65db680905aa');
INSERT INTO "regressions" VALUES('d84687d3e24d8576c8ea','da030dc1821531fc54cf','step','open','i2','s1',200.0,300.0,'4069546056c2440ead4a040151574f29','2026-12-29 13:06:06.195942','',NULL,NULL,NULL,NULL,'63b0507a602e4dc99a21411f4befdb31','4069546056c2440ead4a040151574f29',NULL,NULL);
CREATE TABLE revision (
	number BIGINT NOT NULL, 
	CONSTRAINT pk_revision PRIMARY KEY (number)
);
INSERT INTO "revision" VALUES(1);
CREATE TABLE runs (
	id VARCHAR(64) NOT NULL, 
	suite TEXT NOT NULL, 
	device VARCHAR(200) NOT NULL, 
	"commit" TEXT NOT NULL, 
	branch TEXT NOT NULL, 
	dirty BOOLEAN NOT NULL, 
	base_commit TEXT NOT NULL, 
	moves_baseline BOOLEAN NOT NULL, 
	environment JSON NOT NULL, 
	copy_us FLOAT, 
	started_at DATETIME NOT NULL, 
	seconds FLOAT NOT NULL, 
	outcome VARCHAR(16) NOT NULL, 
	recorded_by TEXT NOT NULL, 
	CONSTRAINT pk_runs PRIMARY KEY (id)
);
INSERT INTO "runs" VALUES('3c4a865ab6b844c2beb132ce1e465ce4','images','l40s-48gb','i0','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 13:06:05.954382',12.5,'pass','builder');
INSERT INTO "runs" VALUES('5372f27ea8ac49098f64f976b6c0a34c','speech/gpu.toml','l40s-48gb','s0','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 14:06:05.954382',12.5,'fail','builder');
INSERT INTO "runs" VALUES('31990e18ee4a4dfdb93f65db680905aa','images','l40s-48gb','i1','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 15:06:05.954382',12.5,'pass','builder');
INSERT INTO "runs" VALUES('187e145548234958849fd412b8505e04','speech/gpu.toml','l40s-48gb','s0','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 16:06:05.954382',12.5,'fail','builder');
INSERT INTO "runs" VALUES('63b0507a602e4dc99a21411f4befdb31','images','l40s-48gb','i2','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 17:06:05.954382',12.5,'pass','builder');
INSERT INTO "runs" VALUES('4069546056c2440ead4a040151574f29','speech/gpu.toml','l40s-48gb','s1','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 18:06:05.954382',12.5,'fail','builder');
INSERT INTO "runs" VALUES('c5a2c689d9e44a10b156f6583cbac70e','speech/gpu.toml','l40s-48gb','s2','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 19:06:05.954382',12.5,'fail','builder');
INSERT INTO "runs" VALUES('7d502436991f4e8fb7a4e53712bd3684','images','l40s-48gb','i3','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 20:06:05.954382',12.5,'pass','builder');
INSERT INTO "runs" VALUES('e923c4058ff74bc4852cacb7f2d3c9ae','images','l40s-48gb','pr','topic',0,'',0,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-24 21:06:05.954382',12.5,'fail','builder');
CREATE TABLE series (
	id VARCHAR(32) NOT NULL, 
	name TEXT NOT NULL, 
	kernel VARCHAR(64) NOT NULL, 
	problem JSON NOT NULL, 
	listed_variant VARCHAR(64) NOT NULL, 
	device VARCHAR(200) NOT NULL, 
	count INTEGER NOT NULL, 
	latest_run VARCHAR(64) NOT NULL, 
	CONSTRAINT pk_series PRIMARY KEY (id), 
	CONSTRAINT fk_series_latest_run FOREIGN KEY(latest_run) REFERENCES runs (id)
);
INSERT INTO "series" VALUES('da030dc1821531fc54cf','rows','blur','{"shape": [4096, 1000], "dtype": "float32"}','','l40s-48gb',7,'c5a2c689d9e44a10b156f6583cbac70e');
INSERT INTO "series" VALUES('370886b4afa4f2e6a432','rows','blur','{"shape": [4096, 1000], "dtype": "float32", "segments": null}','','l40s-48gb',1,'7d502436991f4e8fb7a4e53712bd3684');
CREATE TABLE tasks (
	id VARCHAR(32) NOT NULL, 
	job_id VARCHAR(32) NOT NULL, 
	position INTEGER NOT NULL, 
	problem JSON NOT NULL, 
	state VARCHAR(16) NOT NULL, 
	reason TEXT NOT NULL, 
	warning TEXT NOT NULL, 
	offer INTEGER NOT NULL, 
	attempts INTEGER NOT NULL, 
	done INTEGER NOT NULL, 
	planned INTEGER, 
	worker TEXT, 
	started_at DATETIME, 
	trial_id VARCHAR(32), 
	CONSTRAINT pk_tasks PRIMARY KEY (id), 
	CONSTRAINT fk_tasks_job_id FOREIGN KEY(job_id) REFERENCES jobs (id), 
	CONSTRAINT fk_tasks_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id)
);
CREATE TABLE tokens (
	hash VARCHAR(64) NOT NULL, 
	name VARCHAR(64) NOT NULL, 
	scope VARCHAR(16) NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	CONSTRAINT pk_tokens PRIMARY KEY (hash)
);
CREATE TABLE trials (
	id VARCHAR(32) NOT NULL, 
	problem_id VARCHAR(32) NOT NULL, 
	fingerprint_id VARCHAR(32) NOT NULL, 
	config JSON NOT NULL, 
	stage VARCHAR(16) NOT NULL, 
	status VARCHAR(32) NOT NULL, 
	reason TEXT NOT NULL, 
	time_us FLOAT, 
	roof_us FLOAT, 
	samples_us JSON NOT NULL, 
	launches JSON NOT NULL, 
	clocks_mhz JSON NOT NULL, 
	checks VARCHAR(32) NOT NULL, 
	timeout_s FLOAT, 
	rivals JSON NOT NULL, 
	verified BOOLEAN NOT NULL, 
	measured_at DATETIME NOT NULL, has_won BOOLEAN DEFAULT 0 NOT NULL, 
	CONSTRAINT pk_trials PRIMARY KEY (id), 
	CONSTRAINT fk_trials_problem_id FOREIGN KEY(problem_id) REFERENCES problems (id), 
	CONSTRAINT fk_trials_fingerprint_id FOREIGN KEY(fingerprint_id) REFERENCES fingerprints (id)
);
CREATE TABLE warptune_version (
	version_num VARCHAR(32) NOT NULL, 
	CONSTRAINT warptune_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "warptune_version" VALUES('0003');
CREATE TABLE winners (
	problem_id VARCHAR(32) NOT NULL, 
	fingerprint_id VARCHAR(32) NOT NULL, 
	trial_id VARCHAR(32) NOT NULL, 
	overall BOOLEAN NOT NULL, 
	CONSTRAINT pk_winners PRIMARY KEY (problem_id, fingerprint_id), 
	CONSTRAINT fk_winners_problem_id FOREIGN KEY(problem_id) REFERENCES problems (id), 
	CONSTRAINT fk_winners_fingerprint_id FOREIGN KEY(fingerprint_id) REFERENCES fingerprints (id), 
	CONSTRAINT fk_winners_trial_id FOREIGN KEY(trial_id) REFERENCES trials (id)
);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	description JSON NOT NULL, 
	draining BOOLEAN NOT NULL, 
	warning TEXT NOT NULL, 
	seen_at FLOAT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
CREATE INDEX ix_trials_problem ON trials (problem_id, fingerprint_id);
CREATE INDEX ix_trials_measured_at ON trials (measured_at);
CREATE INDEX ix_winners_trial ON winners (trial_id);
CREATE INDEX ix_problems_revision ON problems (kernel, revision);
CREATE INDEX ix_pins_problem ON pins (problem_id, device);
CREATE INDEX ix_jobs_state ON jobs (state);
CREATE INDEX ix_jobs_submitted_at ON jobs (submitted_at);
CREATE INDEX ix_tasks_job ON tasks (job_id);
CREATE INDEX ix_tasks_state ON tasks (state);
CREATE INDEX ix_runs_started_at ON runs (started_at);
CREATE INDEX ix_runs_suite ON runs (device, suite, started_at);
CREATE INDEX ix_runs_commit ON runs ("commit");
CREATE INDEX ix_cases_series ON cases (series_id, started_at, number);
CREATE INDEX ix_cases_kernel ON cases (kernel, run_id);
CREATE INDEX ix_regressions_series ON regressions (series);
CREATE INDEX ix_regressions_state ON regressions (state, opened_at);
COMMIT;
