-- What the API asks about jobs and workers. Each function is one method of JobStore.

-- Three values for each job: its record, and the manifest and first piece of one blob. A small result thus takes one
-- round trip. Pieces are left out once they come to `room_bytes`.
local function read(owner, ids, blob, room_bytes)
  local found, room = {}, tonumber(room_bytes)
  for id in split(ids) do
    local job, manifest, piece = load_owned_job(owner, id), false, false
    if job and job.status == 'completed' then
      manifest = redis.call('HGET', results_key(id), manifest_field(blob))
      piece = room > 0 and redis.call('HGET', results_key(id), piece_field(blob, 0))
      room = room - #(piece or '')
    end
    for _, value in ipairs({job and cjson.encode(job) or false, manifest, piece}) do found[#found + 1] = value end
  end
  return found
end

-- How many of these jobs there are up to the last that has not ended.
local function count_to_last_pending(ids)
  local listed = {}
  for id in split(ids) do listed[#listed + 1] = id end
  for number = #listed, 1, -1 do
    if is_pending({status = redis.call('HGET', job_key(listed[number]), 'status')}) then return number end
  end
  return 0
end

local function read_piece(id, blob, number)
  return redis.call('HGET', results_key(id), piece_field(blob, number))
end

local function list(owner, status, before, count)
  return load_page(index_key(owner, status), load_job, before, count)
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
    if worker.is_accepting then
      found[#found + 1] = {worker.info, worker.pending_jobs, worker.reserved_bytes, largest_need(worker)}
    end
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
  local quregs = redis.call('ZRANGE', QUREGS_DUE, '-inf', now(), 'BYSCORE', 'LIMIT', 0, count - #ids)
  for _, id in ipairs(quregs) do retire_qureg(load_qureg(id)) end
  return #ids + #quregs
end

-- A job that uses a qureg, or that no other worker fits, waits queued for its own worker to come back.
local function rescue_jobs()
  local workers, moved = known_workers(), 0
  local anywhere_to_go = choose_worker(known_workers(), 0)
  local function choose(job) return not job.quregs and choose_worker(workers, job.memory_bytes) end
  for _, worker in ipairs(workers) do
    if worker.is_silent then
      moved = moved + move_jobs(intermediate_key(worker.id), choose)
      if anywhere_to_go then moved = moved + move_jobs(queue_key(worker.id), choose) end
      if pending_count(worker.id) == 0 and worker.reserved_bytes == 0 then forget_worker(worker.id) end
    end
  end
  return moved
end
