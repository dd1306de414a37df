-- The job's state machine.

local MAX_CRASHES = 2

-- Leaving 'running' always drops the claim token, which is what tells the worker to stop.
local function mark_queued(job)
  update(job, {token = false, incarnation = false, started_at = false, backend = false, progress = false})
  set_status(job, 'queued')
  redis.call('UNLINK', results_key(job.id))
  redis.call('ZADD', DUE, now(job.max_queue_s), job.id)
end

local function finish(job, status, fields)
  dequeue(job)
  update(job, fields)
  update(job, {token = false, incarnation = false, finished_at = now(), expires_at = now(job.retention_s)})
  set_status(job, status)
  redis.call('UNLINK', request_key(job.id))
  if status ~= 'completed' then redis.call('UNLINK', results_key(job.id)) end
  redis.call('ZADD', DUE, job.expires_at, job.id)
  for _, qureg in ipairs(quregs_of(job)) do release_qureg(qureg) end
  redis.call('PUBLISH', FINISHED_CHANNEL, job.id)
end

local function fail(job, code, detail)
  finish(job, 'failed', {error_code = code, error_detail = detail})
end

local function record_crash(job)
  update(job, {crashes = (job.crashes or 0) + 1})
  if job.crashes < MAX_CRASHES then return mark_queued(job) end
  fail(job, 'worker_crashed', "A worker died each of the " .. MAX_CRASHES ..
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
  if job.idempotency then release_idempotency_key(job) end
  redis.call('ZREM', index_key(job.owner, 'all'), job.id)
  redis.call('ZREM', index_key(job.owner, job.status), job.id)
  redis.call('ZREM', DUE, job.id)
  redis.call('UNLINK', job_key(job.id), results_key(job.id))
end

-- Keeps their order. `choose` gives a job's new worker, or nothing to leave it where it is.
local function move_jobs(list_key, choose)
  local moved = 0
  for _, id in ipairs(redis.call('LRANGE', list_key, 0, -1)) do
    local job = load_job(id)
    if job.status == 'running' then record_crash(job) end
    local target = job.status == 'queued' and choose(job)
    if target then
      dequeue(job)
      enqueue(job, target)
      moved = moved + 1
    end
  end
  return moved
end
