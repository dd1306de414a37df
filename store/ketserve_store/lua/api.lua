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

-- This and `delete` return the status that the job had.
local function cancel(owner, id)
  local job = load_owned_job(owner, id)
  local status = job and job.status
  if job and is_pending(job) then finish(job, 'cancelled', {}) end
  return status
end

local function delete(owner, id)
  local job = load_owned_job(owner, id)
  local status = job and job.status
  if job then remove(job) end
  return status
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

-- Taking a job off a queue may walk the whole queue, at about 25 ns an entry.
local MOST_WALKED = 2e6

-- Returns whether more may be due, and the jobs that waited for too long.
local function expire_due(most)
  local ids, timed_out, walked = redis.call('ZRANGE', DUE, '-inf', now(), 'BYSCORE', 'LIMIT', 0, most), {}, 0
  for _, id in ipairs(ids) do
    if walked > MOST_WALKED then return {true, timed_out} end
    local job = load_job(id)
    if job.status == 'queued' then
      walked = walked + pending_count(job.worker)
      fail(job, 'queue_timeout', 'No worker took this job within ' .. tonumber(job.max_queue_s) ..
        ' s, the longest wait in the queue. Submit it again.')
      timed_out[#timed_out + 1] = id
    else
      remove(job)
    end
  end
  local quregs = redis.call('ZRANGE', QUREGS_DUE, '-inf', now(), 'BYSCORE', 'LIMIT', 0, most - #ids)
  for _, id in ipairs(quregs) do retire_qureg(load_qureg(id)) end
  return {#ids + #quregs == tonumber(most), timed_out}
end

local function read_metrics()
  local workers = {}
  for _, worker in ipairs(known_workers()) do
    local popped = redis.call('LRANGE', intermediate_key(worker.id), 0, -1)
    local next_in_line = redis.call('LINDEX', queue_key(worker.id), 0)
    worker.running_jobs, worker.queued_jobs = #popped, worker.pending_jobs - #popped
    worker.job_bytes = popped[1] and redis.call('ZSCORE', needs_key(worker.id), popped[1]) or 0
    worker.quregs = redis.call('SCARD', residents_key(worker.id))
    worker.waited_s = next_in_line and now() - redis.call('HGET', job_key(next_in_line), 'created_at') or 0
    workers[worker.id] = worker
  end
  local used, most = redis_memory()
  return cjson.encode({counts = load_hash(METRICS) or {}, workers = workers, used_bytes = used, most_bytes = most})
end
