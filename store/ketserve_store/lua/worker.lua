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
  -- The same process claims twice when a reply was lost, which is no crash.
  if job.status == 'running' and job.incarnation ~= incarnation then record_crash(job) end
  if not is_pending(job) then return false end
  set_status(job, 'running')
  update(job, {token = token, incarnation = incarnation, started_at = now(), backend = device})
  redis.call('ZREM', DUE, id)
  return {cjson.encode(job), redis.call('GET', request_key(id))}
end

local function holds(id, token)
  return redis.call('HGET', job_key(id), 'token') == token
end

local function stage_piece(id, token, blob, number, piece)
  if not holds(id, token) then return false end
  redis.call('HSET', results_key(id), piece_field(blob, number), piece)
  return true
end

-- The other arguments come in threes: a blob's name, its manifest, and its only piece unless it was staged.
local function complete(id, token, run_s)
  if not holds(id, token) then return false end
  for i = 4, #ARGV, 3 do
    local blob, manifest, piece = unpack(ARGV, i, i + 2)
    redis.call('HSET', results_key(id), manifest_field(blob), manifest)
    if piece ~= '' then stage_piece(id, token, blob, 0, piece) end
  end
  finish(load_job(id), 'completed', {run_s = run_s})
  return true
end

local function report_failure(id, token, code, detail)
  if holds(id, token) then fail(load_job(id), code, detail) end
end

local function hand_back(id, token)
  if holds(id, token) then mark_queued(load_job(id)) end
end
