-- A qureg's life: its reserved memory, its base and journal, and the jobs that keep it alive.

local function hold_file(name)
  if name then redis.call('HINCRBY', FILES, name, 1) end
end

-- The janitor deletes a file that nothing holds.
local function release_file(name)
  if name and redis.call('HINCRBY', FILES, name, -1) <= 0 then redis.call('HDEL', FILES, name) end
end

local function held_files() return redis.call('HKEYS', FILES) end
local function state_folder() return redis.call('GET', FOLDER) end

local function drop_journal(qureg)
  redis.call('UNLINK', journal_key(qureg.id))
  charge(qureg.owner, 'stored_bytes', -(qureg.journal_bytes or 0))
end

-- Starts the history again, from a file or from nothing. `saved_order` is set while the base is the whole state.
local function set_base(qureg, file, order)
  hold_file(file)
  release_file(qureg.base)
  drop_journal(qureg)
  update_qureg(qureg, {base = file or false, saved_order = order or false})
  update_qureg(qureg, {journal_entries = 0, journal_bytes = 0, replay_s = 0})
end

local function append_journal(qureg, entry, replay_s)
  redis.call('RPUSH', journal_key(qureg.id), entry)
  charge(qureg.owner, 'stored_bytes', #entry)
  update_qureg(qureg, {
    saved_order = false,
    journal_entries = qureg.journal_entries + 1,
    journal_bytes = qureg.journal_bytes + #entry,
    replay_s = qureg.replay_s + replay_s,
  })
end

-- A download keeps its file even if the qureg moves on to another.
local function attach_base(task, qureg)
  hold_file(qureg.base)
  update(task, {file = qureg.base, qureg_version = qureg.version})
end

-- Changes whenever a qureg leaves the worker, which then knows to free a buffer.
local function departures(worker)
  return tonumber(redis.call('HGET', worker_key(worker), 'departures') or 0)
end

local function reserve(qureg, worker)
  update_qureg(qureg, {worker = worker})
  redis.call('SADD', residents_key(worker), qureg.id)
  redis.call('HINCRBY', RESERVED, worker, qureg.memory_bytes)
end

local function unreserve(qureg)
  redis.call('SREM', residents_key(qureg.worker), qureg.id)
  if redis.call('HINCRBY', RESERVED, qureg.worker, '-' .. qureg.memory_bytes) == 0 then
    redis.call('HDEL', RESERVED, qureg.worker)
  end
  redis.call('HINCRBY', worker_key(qureg.worker), 'departures', 1)
end

-- The one that the job runs on, if any, comes first.
local function qureg_ids(job) return split(job.quregs or '') end

local function quregs_of(job)
  local quregs = {}
  for id in qureg_ids(job) do quregs[#quregs + 1] = load_qureg(id) end
  return quregs
end

local function use_qureg(qureg)
  update_qureg(qureg, {pending_jobs = qureg.pending_jobs + 1, expires_at = false})
  redis.call('ZREM', QUREGS_DUE, qureg.id)
end

local function destroy_qureg(qureg)
  unreserve(qureg)
  charge(qureg.owner, 'qureg_bytes', -qureg.memory_bytes)
  release_file(qureg.base)
  redis.call('ZREM', QUREGS_DUE, qureg.id)
  drop_journal(qureg)
  redis.call('UNLINK', qureg_key(qureg.id))
end

local function restart_ttl(qureg)
  update_qureg(qureg, {expires_at = now(qureg.ttl_s)})
  redis.call('ZADD', QUREGS_DUE, qureg.expires_at, qureg.id)
end

local function release_qureg(qureg)
  update_qureg(qureg, {pending_jobs = qureg.pending_jobs - 1})
  if qureg.pending_jobs > 0 then return end
  if qureg.is_deleted then destroy_qureg(qureg) else restart_ttl(qureg) end
end

-- Callers lose the qureg at once. Work that was accepted before still runs, and the last of it frees the memory.
local function retire_qureg(qureg)
  redis.call('ZREM', qureg_index_key(qureg.owner), qureg.id)
  if qureg.idempotency then redis.call('DEL', idempotency_key('qureg', qureg.owner, qureg.idempotency)) end
  if tonumber(qureg.pending_jobs) == 0 then return destroy_qureg(qureg) end
  update_qureg(qureg, {is_deleted = 1})
end

local function version_conflict(if_version, qureg)
  return 'if_version: ' .. if_version .. ', but the qureg is at version ' .. qureg.version ..
    '. Nothing was changed. Look at the qureg again, or leave if_version out.'
end
