-- A SQLite database in format 0003, with made-up results and runs, and a drop-in's search.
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
INSERT INTO "cases" VALUES('d0fcf1b3f7ee4045a89e2d078801c0dc',0,'blur','new',0.02,100.0,NULL,'[100.0, 100.0, 100.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-20 18:53:32.784292','da030dc1821531fc54cf',1,0);
INSERT INTO "cases" VALUES('3e898db0e1a44baa9fa7d2edec8f4d2d',0,'blur','regression',0.02,110.0,100.0,'[110.0, 110.0, 110.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-20 19:53:32.784292','da030dc1821531fc54cf',2,0);
INSERT INTO "cases" VALUES('b627db1881ef4d8ca2cd4aab5ef094f5',0,'blur','pass',0.02,100.0,100.0,'[100.0, 100.0, 100.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-20 20:53:32.784292','da030dc1821531fc54cf',3,0);
INSERT INTO "cases" VALUES('194988609779411eaff4f300890e8f94',0,'blur','regression',0.02,120.0,100.0,'[120.0, 120.0, 120.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-20 21:53:32.784292','da030dc1821531fc54cf',4,0);
INSERT INTO "cases" VALUES('667f9ec248414fa1a64cb0bcb0ee46cc',0,'blur','regression',0.02,130.0,120.0,'[130.0, 130.0, 130.0]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-20 22:53:32.784292','da030dc1821531fc54cf',5,0);
INSERT INTO "cases" VALUES('b0564f8067084651ab79edd485e0445b',0,'blur','wrong',0.02,NULL,NULL,'[]','{"name": "rows", "problem": {"shape": [4096, 1000], "dtype": "float32"}, "listed_variant": "", "reason": "3 of 4,096,000 values differ", "variant": "serial", "config": {"tile": 256}, "source": "", "change": null, "change_low": null, "change_high": null, "notes": [], "retune": null}','2025-11-20 23:53:32.784292',NULL,NULL,0);
CREATE TABLE devices (
	id VARCHAR(200) NOT NULL, 
	description JSON NOT NULL, 
	driver TEXT NOT NULL, 
	compiler TEXT NOT NULL, 
	CONSTRAINT pk_devices PRIMARY KEY (id)
);
INSERT INTO "devices" VALUES('h100-80gb-hbm3','{"id": "h100-80gb-hbm3", "name": "NVIDIA H100 80GB HBM3", "backend": "cuda", "warp_size": 32, "processors": 132, "arch": "sm_90", "memory_bytes": 85899345920, "cache_bytes": 52428800, "copy_gbps": 3000.0}','580','triton 3.6.0');
INSERT INTO "devices" VALUES('a100-sxm4-40gb','{"id": "a100-sxm4-40gb", "name": "NVIDIA A100-SXM4-40GB", "backend": "cuda", "warp_size": 32, "processors": 128, "arch": "sm_80", "memory_bytes": null, "cache_bytes": null, "copy_gbps": null}','','');
INSERT INTO "devices" VALUES('fake-card','{"id": "fake-card", "name": "Fake Card", "backend": "cpu", "warp_size": 1, "processors": 2, "arch": null, "memory_bytes": 268435456, "cache_bytes": null, "copy_gbps": null}','linux','numba 0.68.1');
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
INSERT INTO "fingerprints" VALUES('fda5891eff2c34f20b3b','h100-80gb-hbm3','580','triton 3.6.0','graph-events-cold-l2','serial','9c8d5b3b85cd67f4a896');
INSERT INTO "fingerprints" VALUES('5c31e4c818807bd2a2a7','a100-sxm4-40gb','','','external','blocked','1');
INSERT INTO "fingerprints" VALUES('9d20ddb1d365470f543f','fake-card','linux','numba 0.68.1','do-bench-e803a31a1d31','triton','bbe4bab29ef83bfdf3d8');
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
INSERT INTO "jobs" VALUES('715750c108c8414db1a78d0bfa41aa1d','c700e01434c40c3f7c33','tune','scan','h100-80gb-hbm3','{"trials": 3, "seconds": null, "fresh": false}','done','admin','2026-12-25 16:48:16.064551','2026-12-25 16:48:16.099067',NULL);
INSERT INTO "jobs" VALUES('2f13edc2e0074114a8f3c51940e1e634','410ca286e30e763469cc','bench','scan','h100-80gb-hbm3','{"trials": null, "seconds": null, "fresh": false}','cancelled','admin','2026-12-25 16:48:16.109173','2026-12-25 16:48:16.114241','admin');
INSERT INTO "jobs" VALUES('8ba2ad10c07f436dbf47838b0651060e','2fadc338e9b58ded8447','tune','scan','h100-80gb-hbm3','{"trials": null, "seconds": 1.5, "fresh": false}','waiting','admin','2026-12-25 16:48:16.126844',NULL,NULL);
CREATE TABLE kernels (
	name VARCHAR(64) NOT NULL, 
	description JSON NOT NULL, 
	CONSTRAINT pk_kernels PRIMARY KEY (name)
);
INSERT INTO "kernels" VALUES('scan','{"name": "scan", "summary": "prefix scan along one axis", "fields": [{"name": "shape", "type": "ints", "role": "size", "required": true, "default": null, "choices": [], "help": "sizes of the input, such as 4096x1000"}, {"name": "dtype", "type": "dtype", "role": "option", "required": false, "default": "float32", "choices": ["float16", "bfloat16", "float32", "float64", "bool", "uint8", "int8", "int16", "int32", "int64"], "help": "of the input"}, {"name": "strides", "type": "ints", "role": "layout", "required": false, "default": null, "choices": [], "help": "in elements; row-major if left out"}, {"name": "offset", "type": "int", "role": "layout", "required": false, "default": 0, "choices": [], "help": "elements past a 16-byte boundary"}, {"name": "dim", "type": "int", "role": "axis", "required": false, "default": -1, "choices": [], "help": "the axis to scan"}, {"name": "reverse", "type": "bool", "role": "option", "required": false, "default": false, "choices": [], "help": "start from the far end"}, {"name": "deterministic", "type": "bool", "role": "option", "required": false, "default": false, "choices": [], "help": "the same bits across runs and retunes"}, {"name": "op", "type": "text", "role": "option", "required": false, "default": "sum", "choices": ["sum", "prod", "min", "max", "logsumexp"], "help": "the operator"}, {"name": "exclusive", "type": "bool", "role": "option", "required": false, "default": false, "choices": [], "help": "leave out each position''s own element"}], "variants": [{"name": "serial", "backend": "cuda", "summary": "a program walks along whole lines: for many lines, short or long", "knobs": {"tile": [256, 512, 1024, 2048, 4096, 8192, 16384], "cols": [1, 8, 16, 32, 64, 128, 256], "num_warps": [1, 2, 4, 8, 16], "num_stages": [1, 2, 3, 4]}, "constraints": ["cols_match_layout", "tile_fits_registers", "tile_is_used", "stages_can_overlap", "enough_lines"], "source": "9c8d5b3b85cd67f4a896"}, {"name": "lookback", "backend": "cuda", "summary": "one pass in which tiles share their totals: for few, long lines", "knobs": {"tile": [256, 512, 1024, 2048, 4096, 8192, 16384], "cols": [1, 8, 16, 32, 64, 128, 256], "num_warps": [1, 2, 4, 8, 16], "radix": [8, 16, 32, 128, 256], "registers": [96, 128, 168, 255]}, "constraints": ["cols_match_layout", "tile_fits_registers", "tile_is_used", "lines_are_long", "cap_suits_tile", "window_fits_registers", "status_is_small"], "source": "b999c9340b99c42ddde4"}, {"name": "reduce_then_scan", "backend": "cuda", "summary": "totals of chunks, then their scans: for few lines that fit in the L2 cache", "knobs": {"tile": [256, 512, 1024, 2048, 4096, 8192, 16384], "cols": [1, 8, 16, 32, 64, 128, 256], "num_warps": [1, 2, 4, 8, 16], "num_stages": [1, 3], "waves": [1, 2, 4, 8]}, "constraints": ["cols_match_layout", "tile_fits_registers", "tile_is_used", "stages_can_overlap", "lines_are_long", "lines_are_few"], "source": "596c24eb45ddc90fdf66"}, {"name": "threaded", "backend": "cpu", "summary": "vectors scanned in registers, or columns in lanes", "knobs": {"threads": [0.25, 0.5, 1.0], "grain": [256, 32768, 262144], "lanes": [16, 32, 64], "tile": [64, 1024, 16384]}, "constraints": [], "source": "09512b6c4cc8a6dad6a1"}], "external": false}');
INSERT INTO "kernels" VALUES('saxpy','{"name": "saxpy", "summary": "", "fields": [{"name": "n", "type": "int", "role": "size", "required": true, "default": null, "choices": [], "help": ""}, {"name": "tile", "type": "ints", "role": "size", "required": false, "default": [8, 8], "choices": [], "help": ""}], "variants": [{"name": "blocked", "backend": "cuda", "summary": "", "knobs": {"block": [1, 128, 256, 512]}, "constraints": [], "source": "1"}, {"name": "library", "backend": "cuda", "summary": "", "knobs": {}, "constraints": [], "source": "1"}], "external": true}');
INSERT INTO "kernels" VALUES('twofold','{"name": "twofold", "summary": "a Triton kernel under warptune.autotune", "fields": [{"name": "n", "type": "int", "role": "size", "required": false, "default": null, "choices": [], "help": "in the key"}, {"name": "dtype", "type": "dtype", "role": "option", "required": false, "default": null, "choices": ["bfloat16", "bits16", "bits1x8", "bits2x4", "bits4x2", "bits8", "bool", "complex128", "complex32", "complex64", "float16", "float32", "float4_e2m1fn_x2", "float64", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu", "int1", "int16", "int2", "int3", "int32", "int4", "int5", "int6", "int64", "int7", "int8", "qint32", "qint8", "quint2x4", "quint4x2", "quint8", "uint1", "uint16", "uint2", "uint3", "uint32", "uint4", "uint5", "uint6", "uint64", "uint7", "uint8"], "help": "of the first tensor"}, {"name": "signature", "type": "text", "role": "option", "required": false, "default": null, "choices": [], "help": "every tensor''s dtype, and the rest of the key"}], "variants": [{"name": "triton", "backend": "cpu", "summary": "", "knobs": {"BLOCK": [32, 64, 128], "num_warps": [4], "num_ctas": [1], "num_stages": [3], "FAULT": ["unset", 1]}, "constraints": ["listed"], "source": "bbe4bab29ef83bfdf3d8"}], "external": false}');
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
INSERT INTO "pins" VALUES('fbcc3288c0a241ebaa2e221916f0f9c8','dcca78c5089388a7da8a','a100-sxm4-40gb','b16baaf24ab8f6048acc','','admin','2026-12-25 16:48:16.023660','admin','2026-12-25 16:48:16.034501');
INSERT INTO "pins" VALUES('4ed343f39f7b4c518e6966c7a7acb185','dcca78c5089388a7da8a','a100-sxm4-40gb','58289b815e10a6962b3a','256 stalls — é','admin','2026-12-25 16:48:16.034138',NULL,NULL);
CREATE TABLE problems (
	id VARCHAR(32) NOT NULL, 
	kernel VARCHAR(64) NOT NULL, 
	fields JSON NOT NULL, revision BIGINT DEFAULT '0' NOT NULL, 
	CONSTRAINT pk_problems PRIMARY KEY (id), 
	CONSTRAINT fk_problems_kernel FOREIGN KEY(kernel) REFERENCES kernels (name)
);
INSERT INTO "problems" VALUES('c9d6eff5efbea34b8fc6','scan','{"shape": [4096, 1000], "dtype": "float32", "strides": null, "offset": 0, "dim": 1, "reverse": false, "deterministic": false, "op": "sum", "exclusive": false}',19);
INSERT INTO "problems" VALUES('dcca78c5089388a7da8a','saxpy','{"n": 1000, "tile": [8, 8]}',11);
INSERT INTO "problems" VALUES('1569e65c9c6e4b9ec028','twofold','{"n": 200, "dtype": "float32", "signature": "float32,float32"}',18);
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
INSERT INTO "regressions" VALUES('276e40f385563228e0e6','da030dc1821531fc54cf','step','closed','c0','c1',100.0,110.0,'3e898db0e1a44baa9fa7d2edec8f4d2d','2026-12-25 18:53:32.969392','',NULL,NULL,'c2','2026-12-25 18:53:32.984711','d0fcf1b3f7ee4045a89e2d078801c0dc','3e898db0e1a44baa9fa7d2edec8f4d2d',NULL,'b627db1881ef4d8ca2cd4aab5ef094f5');
INSERT INTO "regressions" VALUES('8994993b75e54b81dd8a','da030dc1821531fc54cf','step','acknowledged','c2','c3',100.0,120.0,'194988609779411eaff4f300890e8f94','2026-12-25 18:53:32.993107','the price of accuracy','ann','2026-12-25 18:53:32.996813',NULL,NULL,'b627db1881ef4d8ca2cd4aab5ef094f5','194988609779411eaff4f300890e8f94','194988609779411eaff4f300890e8f94',NULL);
INSERT INTO "regressions" VALUES('3d1f8a4ac2ba52cd52b6','da030dc1821531fc54cf','step','open','c3','c4',120.0,130.0,'667f9ec248414fa1a64cb0bcb0ee46cc','2026-12-25 18:53:33.006806','',NULL,NULL,NULL,NULL,'194988609779411eaff4f300890e8f94','667f9ec248414fa1a64cb0bcb0ee46cc',NULL,NULL);
CREATE TABLE revision (
	number BIGINT NOT NULL, 
	CONSTRAINT pk_revision PRIMARY KEY (number)
);
INSERT INTO "revision" VALUES(19);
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
INSERT INTO "runs" VALUES('d0fcf1b3f7ee4045a89e2d078801c0dc','nightly','l40s-48gb','c0','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',50.0,'2025-11-20 18:53:32.784292',12.5,'pass','builder');
INSERT INTO "runs" VALUES('3e898db0e1a44baa9fa7d2edec8f4d2d','nightly','l40s-48gb','c1','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',50.0,'2025-11-20 19:53:32.784292',12.5,'fail','builder');
INSERT INTO "runs" VALUES('b627db1881ef4d8ca2cd4aab5ef094f5','nightly','l40s-48gb','c2','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',50.0,'2025-11-20 20:53:32.784292',12.5,'pass','builder');
INSERT INTO "runs" VALUES('194988609779411eaff4f300890e8f94','nightly','l40s-48gb','c3','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',50.0,'2025-11-20 21:53:32.784292',12.5,'fail','builder');
INSERT INTO "runs" VALUES('667f9ec248414fa1a64cb0bcb0ee46cc','nightly','l40s-48gb','c4','main',0,'',1,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-20 22:53:32.784292',12.5,'fail','builder');
INSERT INTO "runs" VALUES('b0564f8067084651ab79edd485e0445b','nightly','l40s-48gb','c5','fix',0,'',0,'{"driver": "580", "compiler": "triton 3.6.0", "timing": "", "torch": "", "warptune": "", "host": ""}',NULL,'2025-11-20 23:53:32.784292',12.5,'fail','builder');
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
INSERT INTO "series" VALUES('da030dc1821531fc54cf','rows','blur','{"shape": [4096, 1000], "dtype": "float32"}','','l40s-48gb',5,'667f9ec248414fa1a64cb0bcb0ee46cc');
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
INSERT INTO "tasks" VALUES('4b6452bce83d47a39d014b5d22dd313e','715750c108c8414db1a78d0bfa41aa1d',0,'{"shape": [4096, 1000], "dtype": "float32", "strides": null, "offset": 0, "dim": 1, "reverse": false, "deterministic": false, "op": "sum", "exclusive": false}','done','','',0,1,0,NULL,'host/GPU-1','2026-12-25 16:48:16.081521','968e8e12d5fa4860923f7288264c3095');
INSERT INTO "tasks" VALUES('14afe56d89384c43ab7b2be9501cb50c','2f13edc2e0074114a8f3c51940e1e634',0,'{"shape": [8], "dtype": "float32", "strides": null, "offset": 0, "dim": 0, "reverse": false, "deterministic": false, "op": "sum", "exclusive": false}','cancelled','','',0,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES('8ce7871439634609bbb9ceebb4c8bea4','8ba2ad10c07f436dbf47838b0651060e',0,'{"shape": [64], "dtype": "float32", "strides": null, "offset": 0, "dim": 0, "reverse": false, "deterministic": false, "op": "sum", "exclusive": false}','waiting','','',0,0,0,NULL,NULL,NULL,NULL);
INSERT INTO "tasks" VALUES('9f7a029821494967a71ae43e00e5a749','8ba2ad10c07f436dbf47838b0651060e',1,'{"shape": [128], "dtype": "float32", "strides": null, "offset": 0, "dim": 0, "reverse": false, "deterministic": false, "op": "sum", "exclusive": false}','waiting','','',0,0,0,NULL,NULL,NULL,NULL);
CREATE TABLE tokens (
	hash VARCHAR(64) NOT NULL, 
	name VARCHAR(64) NOT NULL, 
	scope VARCHAR(16) NOT NULL, 
	created_at DATETIME NOT NULL, 
	revoked_at DATETIME, 
	CONSTRAINT pk_tokens PRIMARY KEY (hash)
);
INSERT INTO "tokens" VALUES('ddb656f53bdeb16380fa136cac9ce13a6e64e109cdc5749c4de9b44cae41f7f7','admin','write','2026-12-25 16:48:16.044976',NULL);
INSERT INTO "tokens" VALUES('62ab468740ec423cfb650bbb5534ae85ef4d3fe9c983d3ad51422ff558e18ff9','nightly','ci','2026-12-25 16:48:16.048361','2026-12-25 16:48:16.052433');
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
INSERT INTO "trials" VALUES('27b5376e6a3543d496f16bfca4a96049','c9d6eff5efbea34b8fc6','fda5891eff2c34f20b3b','{"tile": 512, "cols": 1, "num_warps": 4, "num_stages": 1}','final','ok','',10.0,9.0,'[9.0, 10.0, 11.0]','[]','{"sm": 1980}','',NULL,'[]',1,'2026-12-25 16:48:15.631818',1);
INSERT INTO "trials" VALUES('968e8e12d5fa4860923f7288264c3095','c9d6eff5efbea34b8fc6','fda5891eff2c34f20b3b','{"tile": 1024, "cols": 1, "num_warps": 4, "num_stages": 1}','final','ok','',10.0,9.0,'[9.123456789012344, 10.0, 11.000333333333334]','[{"name": "walk", "grid": [4096], "threads": 128, "shared_bytes": 16, "registers": 32, "spill_bytes": 0, "blocks_per_sm": 16, "occupancy": 1.0, "limited_by": "threads"}]','{"sm": 1980}','c0ffee',20.0,'["a", "b"]',1,'2026-12-25 16:48:15.631671',1);
INSERT INTO "trials" VALUES('0e69942272c84640b5514ab49fc2a8da','c9d6eff5efbea34b8fc6','fda5891eff2c34f20b3b','{"tile": 256, "cols": 1, "num_warps": 4, "num_stages": 1}','final','wrong','1 of 4 differ; it''s
''odd''',NULL,NULL,'[]','[]','{"sm": 1980}','',NULL,'[]',1,'2026-12-25 16:48:15.967972',0);
INSERT INTO "trials" VALUES('58289b815e10a6962b3a','dcca78c5089388a7da8a','5c31e4c818807bd2a2a7','{"block": 128}','imported','ok','',9.0,NULL,'[9.0]','[]','{}','',NULL,'[]',0,'2026-12-25 16:48:15.994652',0);
INSERT INTO "trials" VALUES('b16baaf24ab8f6048acc','dcca78c5089388a7da8a','5c31e4c818807bd2a2a7','{"block": 256}','imported','ok','',7.0,NULL,'[7.0]','[]','{}','',NULL,'[]',0,'2025-03-01 00:00:00.000000',1);
INSERT INTO "trials" VALUES('07c666aa90f843fda346ea7cdb1922ec','1569e65c9c6e4b9ec028','9d20ddb1d365470f543f','{"BLOCK": 64, "FAULT": "unset", "num_ctas": 1, "num_stages": 3, "num_warps": 4}','search','ok','agrees with other configs',1000.0,NULL,'[1000.0]','[]','{}','7ef5ae51e3dc40e681b6',NULL,'[]',1,'2026-12-29 10:13:25.136774',1);
INSERT INTO "trials" VALUES('564fcce8e4dc4fac84a453c928b23454','1569e65c9c6e4b9ec028','9d20ddb1d365470f543f','{"BLOCK": 32, "FAULT": "unset", "num_ctas": 1, "num_stages": 3, "num_warps": 4}','search','ok','agrees with other configs',1500.0,NULL,'[1500.0]','[]','{}','7ef5ae51e3dc40e681b6',NULL,'["configs:58987151355e9fd2df8cb278"]',1,'2026-12-29 10:13:25.082469',0);
INSERT INTO "trials" VALUES('9afed8162aac44e0822e0aebdc81b1e7','1569e65c9c6e4b9ec028','9d20ddb1d365470f543f','{"BLOCK": 128, "FAULT": 1, "num_ctas": 1, "num_stages": 3, "num_warps": 4}','search','wrong','against 2 configs that agree, in out_ptr 100 of 200 elements differ; at [1] it gave 0 for 54.4325294',NULL,NULL,'[]','[]','{}','7ef5ae51e3dc40e681b6',NULL,'[]',1,'2026-12-29 10:13:25.182366',0);
INSERT INTO "trials" VALUES('fabffcb94aac46efa99a5154aeae13dc','c9d6eff5efbea34b8fc6','fda5891eff2c34f20b3b','{"tile": 2048, "cols": 1, "num_warps": 4, "num_stages": 1}','search','out_of_resources','OutOfMemoryError: CUDA out of memory.',NULL,NULL,'[]','[]','{"sm": 1980}','',NULL,'[]',1,'2026-12-29 10:13:25.755129',0);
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
INSERT INTO "winners" VALUES('c9d6eff5efbea34b8fc6','fda5891eff2c34f20b3b','968e8e12d5fa4860923f7288264c3095',1);
INSERT INTO "winners" VALUES('dcca78c5089388a7da8a','5c31e4c818807bd2a2a7','b16baaf24ab8f6048acc',1);
INSERT INTO "winners" VALUES('1569e65c9c6e4b9ec028','9d20ddb1d365470f543f','07c666aa90f843fda346ea7cdb1922ec',1);
CREATE TABLE workers (
	id TEXT NOT NULL, 
	description JSON NOT NULL, 
	draining BOOLEAN NOT NULL, 
	warning TEXT NOT NULL, 
	seen_at FLOAT NOT NULL, 
	expires_at FLOAT NOT NULL, 
	CONSTRAINT pk_workers PRIMARY KEY (id)
);
CREATE INDEX ix_trials_measured_at ON trials (measured_at);
CREATE INDEX ix_trials_problem ON trials (problem_id, fingerprint_id);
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
