-- What a worker asks. Each function is one method of WorkerStore.
-- A worker's id outlives its process; an incarnation names one process. The newest to join holds the id.

local function is_replaced(worker, incarnation)
  local holder = redis.call('HGET', worker_key(worker), 'incarnation')
  return holder and holder ~= incarnation
end

local function join(worker, incarnation, memory_bytes, device, info, free_bytes, memory_share, state)
  redis.call('SADD', WORKERS, worker)
  redis.call('HSET', worker_key(worker), 'incarnation', incarnation, 'device', device, 'info', info,
    'memory_bytes', memory_bytes, 'free_bytes', free_bytes, 'memory_share', memory_share)
  -- A worker that was forgotten may have missed departures, so the count starts where it has never been.
  redis.call('HSETNX', worker_key(worker), 'departures', time[1] .. '000')
  redis.call('SET', lease_key(worker), state, 'EX', LEASE_S)
  return true
end

local function earlier_budget(worker, device, memory_share)
  local earlier = load_hash(worker_key(worker)) or {}
  return earlier.device == device and earlier.memory_share == memory_share and earlier.memory_bytes or 0
end

local function renew(worker, incarnation, ...)
  return not is_replaced(worker, incarnation) and join(worker, incarnation, ...)
end

local function leave(worker, incarnation)
  if not is_replaced(worker, incarnation) then end_lease(worker) end
end

-- Comes before each of RQ's pops. Returns the jobs that a crash interrupted.
local function prepare_queue(worker, incarnation)
  if is_replaced(worker, incarnation) then return {} end
  local interrupted = restore_popped(worker, incarnation)
  if redis.call('EXISTS', lease_key(worker)) == 0 then return interrupted end
  shed_large_jobs(worker)
  if pending_count(worker) == 0 then take_over_jobs(worker) end
  return interrupted
end

local conflicting_ids = {}

-- Returns the job's record, its request and its quregs, or nothing if it failed instead.
local function start(job, incarnation, token, device)
  local quregs = quregs_of(job)
  if job.if_version and tonumber(job.if_version) ~= tonumber(quregs[1].version) then
    conflicting_ids[#conflicting_ids + 1] = job.id
    return fail(job, 'version_conflict', version_conflict(job.if_version, quregs[1]))
  end
  mark_running(job, incarnation, token, device)
  return {cjson.encode(job), redis.call('GET', request_key(job.id)), encode_each(quregs)}
end

-- After a pause or a partition a claim may come before the renewal, and the reaper would count another crash.
local function answer_claims(worker, claims)
  redis.call('SET', lease_key(worker), 'draining', 'EX', LEASE_S, 'NX')
  return {claims, departures(worker), conflicting_ids}
end

local function claim(worker, incarnation, id, token, device)
  -- An earlier process may have popped the job before this one, which must not be overtaken.
  if is_replaced(worker, incarnation) or redis.call('LINDEX', intermediate_key(worker), 0) ~= id then return false end
  return answer_claims(worker, {start(load_job(id), incarnation, token, device)})
end

-- A job that has met a crash runs alone, so that a second one counts against no other.
local function may_join_group(job) return job.is_small and not job.crashes end

-- Does RQ's pop as well, for up to `most` small jobs or one other. Like that pop, it stops as Redis fills.
local function claim_next(worker, incarnation, token, device, most)
  if is_replaced(worker, incarnation) or redis.call('LLEN', intermediate_key(worker)) > 0 then return false end
  local queue, claims = queue_key(worker), {}
  if redis.call('LLEN', queue) == 0 and redis.call('EXISTS', lease_key(worker)) == 1 then take_over_jobs(worker) end
  if redis.call('LLEN', queue) == 0 or not has_room(0) then return false end
  for number, id in ipairs(redis.call('LRANGE', queue, 0, most - 1)) do
    local job = load_job(id)
    if number > 1 and not may_join_group(job) then break end
    redis.call('LMOVE', queue, intermediate_key(worker), 'LEFT', 'RIGHT')
    claims[number] = start(job, incarnation, token, device)
    if not may_join_group(job) then break end
  end
  return answer_claims(worker, claims)
end

local function holds(id, token)
  return redis.call('HGET', job_key(id), 'token') == token
end

local function report_progress(id, token, progress)
  if not holds(id, token) then return false end
  redis.call('HSET', job_key(id), 'progress', progress)
  return true
end

local function stage_piece(id, token, blob, number, piece)
  if not holds(id, token) then return false end
  redis.call('HSET', results_key(id), piece_field(blob, number), piece)
  return true
end

-- What a job that ran on a qureg did to it.
local function apply_effect(job, qureg, effect, journal_entry)
  if effect.base or effect.drops_history then set_base(qureg, effect.base, effect.order) end
  if journal_entry ~= '' then append_journal(qureg, journal_entry, effect.replay_s) end
  if effect.is_change then update_qureg(qureg, {version = qureg.version + 1}) end
  update(job, {qureg_version = qureg.version, clbits = effect.clbits})
  if job.task == 'download' then attach_base(job, qureg) end
end

local function as_committed(job)
  local qureg = job.qureg and load_qureg(job.qureg)
  return {id = job.id, qureg = qureg and tonumber(qureg.version) == tonumber(job.qureg_version) and qureg or nil}
end

-- `ending` is an Ending of workers.py. Its journal entry and unsent pieces are in ARGV, from `first` on.
local function commit(ending, first)
  local job = load_job(ending.id)
  if job and job.committed_by == ending.token then return as_committed(job) end  -- The first reply was lost.
  if not job or job.token ~= ending.token then return false end
  if job.qureg then
    local qureg = load_qureg(job.qureg)
    if qureg.version ~= ending.version then return revoke(job) end
    apply_effect(job, qureg, ending.effect, ARGV[first])
  end
  for number, blob in ipairs(ending.blobs) do
    local piece = ARGV[first + number]
    write(results_key(job.id), {},
      {[manifest_field(blob.name)] = blob.manifest, [piece_field(blob.name, 0)] = piece ~= '' and piece})
  end
  finish(job, 'completed', {run_s = ending.run_s, committed_by = ending.token}, ending.result_bytes)
  return as_committed(job)
end

-- Returns the jobs that it completed, each with its qureg as that now stands, and the claims on up to `most` more.
local function complete(worker, incarnation, token, device, most, endings_json)
  local completed, first = {}, 7
  for _, ending in ipairs(cjson.decode(endings_json)) do
    completed[#completed + 1] = commit(ending, first) or nil
    first = first + 1 + #ending.blobs
  end
  return {cjson.encode(completed), most ~= '0' and claim_next(worker, incarnation, token, device, most)}
end

local function report_failure(id, token, code, detail, progress)
  if report_progress(id, token, progress) then fail(load_job(id), code, detail) end
end

-- The other arguments are ids, from the last in line to the first.
local function hand_back(token)
  for i = 2, #ARGV do
    local job = holds(ARGV[i], token) and load_job(ARGV[i])
    if job then
      revoke(job)
      redis.call('LREM', intermediate_key(job.worker), 1, job.id)
      redis.call('LPUSH', queue_key(job.worker), job.id)
    end
  end
end

local function list_residents(worker)
  local quregs = redis.call('SMEMBERS', residents_key(worker))
  for number, id in ipairs(quregs) do quregs[number] = load_qureg(id) end
  return encode_each(quregs)
end

-- One string, which a client reads many times faster than a list of thousands.
local function resident_ids(worker)
  return table.concat(redis.call('SMEMBERS', residents_key(worker)), ' ')
end

local function read_journal(id, first, count)
  return redis.call('LRANGE', journal_key(id), first, first + count - 1)
end

-- Puts a checkpoint in place of the journal, unless the qureg has changed or gone since it was written.
local function switch_base(id, version, file, order)
  local qureg = load_qureg(id)
  if qureg and qureg.version == version then set_base(qureg, file, order) end
end
