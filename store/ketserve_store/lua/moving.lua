-- Moves queued jobs from one worker to another. A job that uses a qureg moves only with its qureg.

local MOST_TAKEN_OVER = 256
local SCANNED_AT_ONCE = 1000
local GONE = ''
local LONGEST_GAP_S = 4

-- Puts the ids that were popped, but whose jobs never ended, back at the front of the queue. Returns the jobs that a
-- crash interrupted. One that the `live` incarnation holds met only a lost reply.
local function restore_popped(worker, live)
  local interrupted = {}
  for _, id in ipairs(redis.call('LRANGE', intermediate_key(worker), 0, -1)) do
    local job = load_job(id)
    if job.status == 'running' and job.incarnation == live then
      revoke(job)
    elseif job.status == 'running' then
      record_crash(job)
      interrupted[#interrupted + 1] = {id, job.status}
    end
  end
  while redis.call('LMOVE', intermediate_key(worker), queue_key(worker), 'RIGHT', 'LEFT') do end
  return interrupted
end

local function count_movable(worker, least_bytes, most_bytes)
  return redis.call('ZCOUNT', movable_key(worker), least_bytes, most_bytes)
end

-- Moves the first `most` of the worker's movable jobs of these sizes, each to the worker that `choose` gives.
local function move_queued(worker, least_bytes, most_bytes, most, choose)
  most = math.min(most, count_movable(worker, least_bytes, most_bytes))
  local queue, moved, start = queue_key(worker), 0, 0
  while moved < most do
    local ids = redis.call('LRANGE', queue, start, start + SCANNED_AT_ONCE - 1)
    if #ids == 0 then break end
    for number, bytes in ipairs(redis.call('ZMSCORE', movable_key(worker), unpack(ids))) do
      if moved < most and bytes and tonumber(bytes) >= least_bytes and tonumber(bytes) <= most_bytes then
        local job = load_job(ids[number])
        redis.call('LSET', queue, start + number - 1, GONE)  -- Removing each by its id would walk the list each time.
        reassign(job, choose(job))
        moved = moved + 1
      end
    end
    start = start + #ids
  end
  if moved > 0 then
    redis.call('LREM', queue, moved, GONE)
    count('moved', moved)
  end
  return moved
end

-- Moves those that need `least_bytes` or more, and that some worker fits, as if they had just been submitted.
local function place_again(worker, least_bytes, most, workers)
  local room_bytes = -1
  for _, other in ipairs(workers) do
    if other.is_accepting then room_bytes = math.max(room_bytes, other.room_bytes) end
  end
  local function choose(job) return choose_worker(workers, job.memory_bytes) end
  return move_queued(worker, least_bytes, room_bytes, most, choose)
end

-- A worker may return with a smaller budget than its jobs were placed for.
local function shed_large_jobs(id)
  local too_many_bytes = load_worker(id).room_bytes + 1
  if count_movable(id, too_many_bytes, '+inf') > 0 then place_again(id, too_many_bytes, math.huge, known_workers()) end
end

-- For a worker with an empty queue. Half leaves work for the next worker to fall idle, and for the first one's own.
local function take_over_jobs(id)
  local idle, busiest, most_waiting = load_worker(id), nil, 0
  if not idle.is_accepting then return end
  for _, other in ipairs(redis.call('SMEMBERS', WORKERS)) do
    local waiting = other ~= id and count_movable(other, 0, idle.room_bytes) or 0
    if waiting > most_waiting then busiest, most_waiting = other, waiting end
  end
  if not busiest then return end
  local half = math.ceil(most_waiting / 2)
  move_queued(busiest, 0, idle.room_bytes, math.min(half, MOST_TAKEN_OVER), function() return id end)
end

-- Leases also run out while Redis is down or stalled, so after a gap the workers get `grace_s` to speak up again.
local function can_trust_leases(grace_s)
  local since = redis.call('GET', WATCHED) or now()
  redis.call('SET', WATCHED, since, 'EX', LONGEST_GAP_S)
  return now() - since >= tonumber(grace_s)
end

-- What no other worker fits waits queued for its own to come back. Returns the interrupted jobs and how many moved.
local function rescue_jobs(most, grace_s)
  if not can_trust_leases(grace_s) then return {{}, 0} end
  local workers, interrupted, moved = known_workers(), {}, 0
  for _, worker in ipairs(workers) do
    if worker.is_silent then
      for _, job in ipairs(restore_popped(worker.id)) do interrupted[#interrupted + 1] = job end
      moved = moved + place_again(worker.id, 0, most - moved, workers)
      if pending_count(worker.id) == 0 and worker.reserved_bytes == 0 then forget_worker(worker.id) end
    end
  end
  return {interrupted, moved}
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
    restore_popped(worker)
    local ids = redis.call('LRANGE', queue_key(worker), 0, -1)
    redis.call('DEL', queue_key(worker))
    for _, id in ipairs(ids) do
      local job = load_job(id)
      if job.quregs then reassign(job, heir) else redis.call('RPUSH', queue_key(worker), id) end
    end
    end_lease(worker)
  end
end
