-- The job's state machine.

local MAX_CRASHES = 2

local function set_status(job, status, fields)
  if job.status then redis.call('ZREM', index_key(job.owner, job.status), job.id) end
  redis.call('ZADD', index_key(job.owner, status), job.sequence, job.id)
  fields.status = status
  update(job, fields)
end

local function mark_queued(job, fields)
  set_status(job, 'queued', fields)
  redis.call('ZADD', DUE, now(job.max_queue_s), job.id)
end

local function mark_running(job, incarnation, token, device)
  set_status(job, 'running',
    {token = token, incarnation = incarnation, started_at = now(), backend = device, progress = false})
  redis.call('ZREM', DUE, job.id)
  redis.call('ZREM', movable_key(job.worker), job.id)
end

-- Leaving 'running' always drops the claim token, which is what tells the worker to stop.
local function revoke(job)
  mark_queued(job, {token = false, incarnation = false, started_at = false, backend = false, progress = false})
  mark_movable(job)
  redis.call('UNLINK', results_key(job.id))
end

local function finish(job, status, fields, result_bytes)
  dequeue(job)
  fields.token, fields.incarnation, fields.finished_at, fields.expires_at = false, false, now(), now(job.retention_s)
  fields.stored_bytes = charge_job(job, stored_bytes(job, result_bytes or 0))
  set_status(job, status, fields)
  redis.call('UNLINK', request_key(job.id))
  if status ~= 'completed' then redis.call('UNLINK', results_key(job.id)) end
  redis.call('ZADD', DUE, job.expires_at, job.id)
  for _, qureg in ipairs(quregs_of(job)) do release_qureg(qureg) end
  note_ending(job)
end

local function fail(job, code, detail)
  finish(job, 'failed', {error_code = code, error_detail = detail})
end

local function record_crash(job)
  update(job, {crashes = (job.crashes or 0) + 1})
  count('interrupted', 1)
  if job.crashes < MAX_CRASHES then return revoke(job) end
  fail(job, 'worker_crashed', "A worker died or fell silent each of the " .. MAX_CRASHES ..
    " times that this job ran. The workers' logs may say why.")
end

-- A batch keeps its key until its last job goes, or a repeat would run the others again.
local function release_idempotency_key(job)
  local left = batch_left_key(job.owner, job.idempotency)
  if redis.call('DECR', left) <= 0 then redis.call('DEL', left, idempotency_key('job', job.owner, job.idempotency)) end
end

local function remove(job)
  if is_pending(job) then finish(job, 'cancelled', {}) end
  release_file(job.file)
  charge_job(job, 0)
  if job.idempotency then release_idempotency_key(job) end
  redis.call('ZREM', index_key(job.owner, 'all'), job.id)
  redis.call('ZREM', index_key(job.owner, job.status), job.id)
  redis.call('ZREM', DUE, job.id)
  redis.call('UNLINK', job_key(job.id), results_key(job.id))
end
