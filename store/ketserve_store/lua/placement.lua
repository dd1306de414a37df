-- Which worker gets a job or a qureg. A worker's quregs and its largest pending job must fit its budget together.
-- A place_ function returns a worker's id, or nil and a refusal, which refusals.py puts into words.

local function load_worker(id)
  local worker, lease = load_hash(worker_key(id)), redis.call('GET', lease_key(id))
  worker.id, worker.memory_bytes = id, tonumber(worker.memory_bytes)
  worker.reserved_bytes = tonumber(redis.call('HGET', RESERVED, id) or 0)
  worker.room_bytes = worker.memory_bytes - worker.reserved_bytes
  worker.pending_jobs = pending_count(id)
  worker.is_silent, worker.is_accepting = not lease, lease == 'accepting'
  return worker
end

local function known_workers()
  local workers = redis.call('SMEMBERS', WORKERS)
  table.sort(workers)
  for number, id in ipairs(workers) do workers[number] = load_worker(id) end
  return workers
end

local function forget_worker(id)
  redis.call('SREM', WORKERS, id)
  redis.call('DEL', worker_key(id))
end

local function largest_need(worker)
  return tonumber(redis.call('ZRANGE', needs_key(worker.id), -1, -1, 'WITHSCORES')[2] or 0)
end

-- The least busy worker that fits, which is counted as one job busier from then on. A GPU wins a tie.
local function choose_worker(workers, memory_bytes)
  local best, least_load = nil, math.huge
  for _, worker in ipairs(workers) do
    if worker.is_accepting and worker.room_bytes >= tonumber(memory_bytes) then
      local load = worker.pending_jobs + (worker.device == 'cuda' and 0 or 0.5)
      if load < least_load then best, least_load = worker, load end
    end
  end
  if best then best.pending_jobs = best.pending_jobs + 1 end
  return best and best.id
end

-- Why none of these workers takes something that needs `needed` bytes of an empty one.
local function explain_refusal(workers, needed, free_bytes)
  local largest, most_free, any_accepting = 0, nil, false
  for _, worker in ipairs(workers) do
    largest, any_accepting = math.max(largest, worker.memory_bytes), any_accepting or worker.is_accepting
    if worker.is_accepting and worker.memory_bytes >= needed then
      most_free = math.max(most_free or 0, free_bytes(worker))
    end
  end
  if most_free then return {'no_room', most_free} end
  -- A worker that would fit may only be restarting.
  if not any_accepting or largest >= needed then return {'no_worker'} end
  return {'too_large', largest}
end

-- The worker that the caller's quregs share, and their bytes.
local function find_home(caller, ids, workers)
  local first, bytes = nil, 0
  for id in ids do
    local qureg = load_owned_qureg(caller, id)
    if not qureg then return nil, {'no_qureg', id} end
    first, bytes = first or qureg, bytes + qureg.memory_bytes
    if qureg.worker ~= first.worker then return nil, {'apart', first.id, first.worker, id, qureg.worker} end
  end
  for _, worker in ipairs(workers) do
    if worker.id == first.worker then return worker, bytes end
  end
end

local function place_beside_quregs(job, needed, workers)
  local worker, found = find_home(job.caller, qureg_ids(job), workers)
  if not worker then return nil, found end
  -- A job can wait for a worker that is away, but a transfer would keep its request open.
  if job.task and worker.is_silent then return nil, {'worker_away', worker.id} end
  if needed + found > worker.memory_bytes then return nil, {'too_large_beside', worker.memory_bytes, found} end
  -- The workspace of a job on a qureg was counted when the qureg was placed.
  if not job.qureg and needed > worker.room_bytes then return nil, {'no_room', math.max(0, worker.room_bytes)} end
  worker.pending_jobs = worker.pending_jobs + 1
  return worker.id
end

local function place_job(job, workers)
  local needed = tonumber(job.memory_bytes)
  if job.quregs then return place_beside_quregs(job, needed, workers) end
  local chosen = choose_worker(workers, needed)
  if chosen then return chosen end
  return nil, explain_refusal(workers, needed, function(worker) return worker.room_bytes end)
end

-- A qureg stays for long, so what counts is the device and the free memory, and not the queue of the moment.
local function place_qureg(qureg, workspace_bytes, neighbours)
  local workers, needed = known_workers(), qureg.memory_bytes + workspace_bytes
  if neighbours ~= '' then
    local worker, found = find_home(qureg.owner, split(neighbours), workers)
    if not worker then return nil, found end
    if not worker.is_accepting then return nil, {'worker_away', worker.id} end
    if needed + found > worker.memory_bytes then return nil, {'too_large_beside', worker.memory_bytes, found} end
    workers = {worker}
  end
  local function free_bytes(worker) return worker.room_bytes - math.max(0, largest_need(worker) - workspace_bytes) end
  local function merit(worker) return free_bytes(worker) + (worker.device == 'cuda' and 2 ^ 50 or 0) end
  local best
  for _, worker in ipairs(workers) do
    if worker.is_accepting and free_bytes(worker) >= needed and (not best or merit(worker) > merit(best)) then
      best = worker
    end
  end
  if best then return best.id end
  return nil, explain_refusal(workers, needed, free_bytes)
end
