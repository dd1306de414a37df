-- What a worker asks. Each function is one method of WorkerStore.
-- A worker's id outlives its process; an incarnation names one process. The newest to join holds the id.

local function is_replaced(worker, incarnation)
  local holder = redis.call('HGET', worker_key(worker), 'incarnation')
  return holder and holder ~= incarnation
end

local function join(worker, incarnation, memory_bytes, device, info, state, lease_s)
  redis.call('SADD', WORKERS, worker)
  redis.call('HSET', worker_key(worker),
    'incarnation', incarnation, 'memory_bytes', memory_bytes, 'device', device, 'info', info)
  redis.call('SET', lease_key(worker), state, 'EX', lease_s)
  return true
end

local function renew(worker, incarnation, ...)
  return not is_replaced(worker, incarnation) and join(worker, incarnation, ...)
end

local function end_lease(worker)
  redis.call('DEL', lease_key(worker))
end

-- For a caller who knows that only the workers listed will run. Each other worker's quregs and jobs go to one of them.
local function hand_over()
  local is_listed, others = {}, {}
  for _, worker in ipairs(ARGV) do is_listed[worker] = true end
  for _, worker in ipairs(redis.call('SMEMBERS', WORKERS)) do
    if not is_listed[worker] then others[#others + 1] = worker end
  end
  table.sort(others)
  for number, worker in ipairs(others) do
    local heir = ARGV[(number - 1) % #ARGV + 1]
    -- Until the heir joins, the old description stands for it, so that it can be handed over in its turn.
    redis.call('COPY', worker_key(worker), worker_key(heir))
    redis.call('SADD', WORKERS, heir)
    for _, id in ipairs(redis.call('SMEMBERS', residents_key(worker))) do
      local qureg = load_qureg(id)
      unreserve(qureg)
      reserve(qureg, heir)
    end
    local function choose(job) return job.quregs and heir end
    move_jobs(intermediate_key(worker), choose)
    move_jobs(queue_key(worker), choose)
    end_lease(worker)
  end
end

local function leave(worker, incarnation)
  if not is_replaced(worker, incarnation) then end_lease(worker) end
end

-- An id left in the intermediate list was popped, but its job never ended: it is still first in line.
local function restore_queue(worker, incarnation)
  if is_replaced(worker, incarnation) then return end
  while redis.call('LMOVE', intermediate_key(worker), queue_key(worker), 'RIGHT', 'LEFT') do end
end

local function claim(worker, incarnation, id, token, device)
  local job = load_job(id)
  if not job or job.worker ~= worker or is_replaced(worker, incarnation) then return false end
  -- An earlier process may have popped the job before this one, which must not be overtaken.
  if redis.call('LINDEX', intermediate_key(worker), 0) ~= id then return false end
  -- The same process claims twice when a reply was lost, which is no crash.
  if job.status == 'running' and job.incarnation ~= incarnation then record_crash(job) end
  if not is_pending(job) then return false end
  local quregs = quregs_of(job)
  if job.if_version and tonumber(job.if_version) ~= tonumber(quregs[1].version) then
    fail(job, 'version_conflict', version_conflict(job.if_version, quregs[1]))
    return false
  end
  set_status(job, 'running')
  update(job, {token = token, incarnation = incarnation, started_at = now(), backend = device, progress = false})
  redis.call('ZREM', DUE, id)
  return {cjson.encode(job), redis.call('GET', request_key(id)), encode_each(quregs), departures(worker)}
end

-- Does RQ's pop as well, so that a busy worker waits for the disk once a job. Like that pop, it stops as Redis fills.
local function claim_next(worker, incarnation, token, device)
  if is_replaced(worker, incarnation) or redis.call('LLEN', queue_key(worker)) == 0 or not has_room(0) then
    return false
  end
  local id = redis.call('LMOVE', queue_key(worker), intermediate_key(worker), 'LEFT', 'RIGHT')
  return claim(worker, incarnation, id, token, device)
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

-- Returns the job's qureg as it now stands, if any, and the claim on the worker's next job, if `next_token` asks for it.
-- The other arguments come in threes: a blob's name, its manifest, and its only piece unless it was staged.
local function complete(id, token, run_s, version, effect, journal_entry, next_token)
  if not holds(id, token) then return false end
  local job = load_job(id)
  if job.qureg then
    local qureg = load_qureg(job.qureg)
    if qureg.version ~= version then
      mark_queued(job)
      return false
    end
    apply_effect(job, qureg, cjson.decode(effect), journal_entry)
  end
  for i = 8, #ARGV, 3 do
    local blob, manifest, piece = unpack(ARGV, i, i + 2)
    write(results_key(id), {}, {[manifest_field(blob)] = manifest, [piece_field(blob, 0)] = piece ~= '' and piece})
  end
  local incarnation = job.incarnation
  finish(job, 'completed', {run_s = run_s})
  local qureg = job.qureg and load_qureg(job.qureg)
  local next_claim = next_token ~= '' and claim_next(job.worker, incarnation, next_token, job.backend)
  return {qureg and cjson.encode(qureg) or false, next_claim}
end

local function report_failure(id, token, code, detail, progress)
  if report_progress(id, token, progress) then fail(load_job(id), code, detail) end
end

local function hand_back(id, token)
  if holds(id, token) then mark_queued(load_job(id)) end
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
