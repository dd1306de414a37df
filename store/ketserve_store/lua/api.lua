-- What the API asks. Each function is one method of JobStore.

-- A full Redis refuses RQ's pop, so a queue that filled it would never move again.
local MOST_USED_AT_SUBMIT = 0.9

local function has_room()
  local memory = redis.call('INFO', 'memory')
  local used, most = tonumber(memory:match('\nused_memory:(%d+)')), tonumber(memory:match('\nmaxmemory:(%d+)'))
  return most == 0 or used < most * MOST_USED_AT_SUBMIT
end

local function submit(fields_json, request)
  local fields = cjson.decode(fields_json)
  local idempotency = fields.idempotency and idempotency_key(fields.owner, fields.idempotency)
  local first_id = idempotency and redis.call('GET', idempotency)
  if first_id then
    local first = load_job(first_id)
    if first.fingerprint ~= fields.fingerprint then return {'conflict', first_id} end
    return {'accepted', cjson.encode(first)}
  end

  local workers = known_workers()
  local worker = choose_worker(workers, fields.memory_bytes)
  if not worker then
    local largest, any_accepting = 0, false
    for _, known in ipairs(workers) do
      largest, any_accepting = math.max(largest, known.memory_bytes), any_accepting or known.is_accepting
    end
    -- A worker that would fit may only be restarting.
    if not any_accepting or largest >= tonumber(fields.memory_bytes) then return {'no_worker', false} end
    return {'too_large', largest}
  end

  if not has_room() then return {'full', false} end

  local job = {id = fields.id}
  update(job, fields)
  update(job, {format = FORMAT, created_at = now(), sequence = redis.call('INCR', sequence_key(job.owner))})
  redis.call('SET', request_key(job.id), request)
  redis.call('ZADD', index_key(job.owner, 'all'), job.sequence, job.id)
  if idempotency then redis.call('SET', idempotency, job.id) end
  mark_queued(job)
  enqueue(job, worker)
  return {'accepted', cjson.encode(job)}
end

-- The job, and the manifest and first piece of one blob: a small result takes one round trip.
local function read(owner, id, blob)
  local job = load_owned_job(owner, id)
  if not job then return false end
  if job.status ~= 'completed' then return {cjson.encode(job), false, false} end
  local found = redis.call('HMGET', results_key(id), manifest_field(blob), piece_field(blob, 0))
  return {cjson.encode(job), found[1], found[2]}
end

local function read_piece(id, blob, number)
  return redis.call('HGET', results_key(id), piece_field(blob, number))
end

local function list(owner, status, before, count)
  local jobs = redis.call('ZRANGE', index_key(owner, status), '(' .. before, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, count)
  for number, id in ipairs(jobs) do jobs[number] = cjson.encode(load_job(id)) end
  return jobs
end

local function cancel(owner, id)
  local job = load_owned_job(owner, id)
  if job and is_pending(job) then finish(job, 'cancelled', {}) end
  return job ~= nil
end

local function delete(owner, id)
  local job = load_owned_job(owner, id)
  if job then remove(job) end
  return job ~= nil
end

local function list_workers()
  local found = {}
  for _, worker in ipairs(known_workers()) do
    if worker.is_accepting then found[#found + 1] = {worker.info, pending_count(worker.id)} end
  end
  return found
end

local function expire_due(count)
  local ids = redis.call('ZRANGE', DUE, '-inf', now(), 'BYSCORE', 'LIMIT', 0, count)
  for _, id in ipairs(ids) do
    local job = load_job(id)
    if job.status == 'queued' then
      fail(job, 'queue_timeout', 'No worker took this job within ' .. tonumber(job.max_queue_s) ..
        ' s, the longest wait in the queue. Submit it again.')
    else
      remove(job)
    end
  end
  return #ids
end

-- A job that no other worker fits waits, queued, for its own to come back.
local function rescue_jobs()
  local workers, moved = known_workers(), 0
  local anywhere_to_go = choose_worker(workers, 0)
  local function rescue_list(key)
    for _, id in ipairs(redis.call('LRANGE', key, 0, -1)) do
      local job = load_job(id)
      if job.status == 'running' then record_crash(job) end
      local target = job.status == 'queued' and choose_worker(workers, job.memory_bytes)
      if target then
        dequeue(job)
        enqueue(job, target)
        moved = moved + 1
      end
    end
  end
  for _, worker in ipairs(workers) do
    if worker.is_silent then
      rescue_list(intermediate_key(worker.id))
      if anywhere_to_go then rescue_list(queue_key(worker.id)) end
      if pending_count(worker.id) == 0 then
        redis.call('SREM', WORKERS, worker.id)
        redis.call('DEL', worker_key(worker.id))
      end
    end
  end
  return moved
end
