-- The job's state machine, and the choice of a worker.

local MAX_CRASHES = 2

-- Leaving 'running' always drops the claim token, which is what tells the worker to stop.
local function mark_queued(job)
  clear(job, 'token', 'incarnation', 'started_at', 'backend')
  set_status(job, 'queued')
  redis.call('UNLINK', results_key(job.id))
  redis.call('ZADD', DUE, now(job.max_queue_s), job.id)
end

local function finish(job, status, fields)
  dequeue(job)
  clear(job, 'token', 'incarnation')
  update(job, fields)
  update(job, {finished_at = now(), expires_at = now(job.retention_s)})
  set_status(job, status)
  redis.call('UNLINK', request_key(job.id))
  if status ~= 'completed' then redis.call('UNLINK', results_key(job.id)) end
  redis.call('ZADD', DUE, job.expires_at, job.id)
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

local function remove(job)
  if is_pending(job) then finish(job, 'cancelled', {}) end
  if job.idempotency then redis.call('DEL', idempotency_key(job.owner, job.idempotency)) end
  redis.call('ZREM', index_key(job.owner, 'all'), job.id)
  redis.call('ZREM', index_key(job.owner, job.status), job.id)
  redis.call('ZREM', DUE, job.id)
  redis.call('UNLINK', job_key(job.id), results_key(job.id))
end

local function known_workers()
  local workers, ids = {}, redis.call('SMEMBERS', WORKERS)
  table.sort(ids)
  for number, id in ipairs(ids) do
    local worker, lease = load_hash(worker_key(id)), redis.call('GET', lease_key(id))
    worker.id, worker.memory_bytes = id, tonumber(worker.memory_bytes)
    worker.is_silent, worker.is_accepting = not lease, lease == 'accepting'
    workers[number] = worker
  end
  return workers
end

-- The least busy worker that fits. A GPU wins a tie.
local function choose_worker(workers, memory_bytes)
  local best, least_load = nil, math.huge
  for _, worker in ipairs(workers) do
    if worker.is_accepting and worker.memory_bytes >= tonumber(memory_bytes) then
      local load = pending_count(worker.id) + (worker.device == 'cuda' and 0 or 0.5)
      if load < least_load then best, least_load = worker.id, load end
    end
  end
  return best
end
