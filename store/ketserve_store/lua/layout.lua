-- Every Redis key, and the small steps that keep them consistent. Redis runs a script as one transaction.
-- scripts.py puts FORMAT, LEASE_S, FINISHED_CHANNEL and BUCKETS_S in front of this file.

local STORED_FORMAT = 'ketserve:format'   -- string: the version of this layout
local METRICS = 'ketserve:metrics'        -- hash: counters that only grow
local WORKERS = 'ketserve:workers'        -- set: every worker that is live, or still has jobs or quregs
local WATCHED = 'ketserve:workers_watch'  -- string: since when a reaper has been calling without a gap
local DUE = 'ketserve:due'                -- sorted set: when a queued job gives up, or a finished one expires
local QUREGS_DUE = 'ketserve:quregs_due'  -- sorted set: when an idle qureg expires
local RESERVED = 'ketserve:reserved'      -- hash: the bytes of each worker's quregs
local FILES = 'ketserve:files'            -- hash: how many quregs and tasks hold each state file
local FOLDER = 'ketserve:folder'          -- string: this Redis's own folder in the data directory

local function job_key(id) return 'ketserve:job:' .. id end
local function request_key(id) return 'ketserve:request:' .. id end
local function results_key(id) return 'ketserve:results:' .. id end
local function sequence_key(owner) return 'ketserve:sequence:' .. owner end
local function index_key(owner, status) return 'ketserve:index:' .. owner .. ':' .. status end
local function usage_key(owner) return 'ketserve:usage:' .. owner end  -- hash: the bytes that count against quotas
local function worker_key(worker) return 'ketserve:worker:' .. worker end
local function lease_key(worker) return 'ketserve:lease:' .. worker end
local function needs_key(worker) return 'ketserve:needs:' .. worker end  -- sorted set: pending jobs by their bytes
local function movable_key(worker) return 'ketserve:movable:' .. worker end  -- the same, if queued and on no qureg
local function qureg_key(id) return 'ketserve:qureg:' .. id end
local function journal_key(id) return 'ketserve:journal:' .. id end
local function qureg_index_key(owner) return 'ketserve:qureg_index:' .. owner end
local function residents_key(worker) return 'ketserve:residents:' .. worker end  -- set: a worker's quregs

local IDEMPOTENCY = {job = 'ketserve:idempotency:', qureg = 'ketserve:qureg_idempotency:'}
-- string: the ids of what one request made, with spaces between them
local function idempotency_key(kind, owner, digest) return IDEMPOTENCY[kind] .. owner .. ':' .. digest end
-- counter: a batch's jobs that have not been removed
local function batch_left_key(owner, digest) return 'ketserve:batch_left:' .. owner .. ':' .. digest end

-- RQ's own layout. An id stays in the intermediate list from the pop until its job ends.
local function queue_key(worker) return 'rq:queue:' .. worker end
local function intermediate_key(worker) return queue_key(worker) .. ':intermediate' end
local function delivery_key(id) return 'rq:job:' .. id end

-- Redis's clock is the only one, so machines that disagree about the time cannot reorder a job's history.
local time = redis.call('TIME')
local function now(plus_s) return string.format('%.6f', time[1] + time[2] / 1e6 + (plus_s or 0)) end

local function redis_memory()
  local memory = redis.call('INFO', 'memory')
  return tonumber(memory:match('\nused_memory:(%d+)')), tonumber(memory:match('\nmaxmemory:(%d+)'))
end

local function load_hash(key)
  local flat = redis.call('HGETALL', key)
  if #flat == 0 then return nil end
  local fields = {}
  for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
  return fields
end

local function load_job(id) return load_hash(job_key(id)) end

local function load_qureg(id) return load_hash(qureg_key(id)) end

local function load_owned_job(owner, id)
  local job = load_job(id)
  return job and job.owner == owner and job or nil
end

local function load_owned_qureg(owner, id)
  local qureg = load_qureg(id)
  return qureg and qureg.owner == owner and not qureg.is_deleted and qureg or nil
end

local function encode_each(records)
  local encoded = {}
  for number, record in ipairs(records) do encoded[number] = cjson.encode(record) end
  return encoded
end

-- The records of an index, newest first, as JSON.
local function load_page(index, load, before, count)
  local page = redis.call('ZRANGE', index, '(' .. before, '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, count)
  for number, id in ipairs(page) do page[number] = cjson.encode(load(id)) end
  return page
end

local function split(ids) return ids:gmatch('%S+') end

local function is_pending(job) return job.status == 'queued' or job.status == 'running' end

-- Changes a record both in Redis and in the table that was loaded from it. A field set to false is removed.
local function write(key, record, fields)
  local kept, removed = {}, {}
  for name, value in pairs(fields) do
    if value then
      kept[#kept + 1] = name
      kept[#kept + 1] = value
    elseif record[name] then
      removed[#removed + 1] = name
    end
    record[name] = value or nil
  end
  if #kept > 0 then redis.call('HSET', key, unpack(kept)) end
  if #removed > 0 then redis.call('HDEL', key, unpack(removed)) end
end

local function update(job, fields) write(job_key(job.id), job, fields) end
local function update_qureg(qureg, fields) write(qureg_key(qureg.id), qureg, fields) end

local function mark_movable(job)
  if not job.quregs then redis.call('ZADD', movable_key(job.worker), job.memory_bytes, job.id) end
end

local function enqueue(job)
  redis.call('HSET', delivery_key(job.id), 'data', '["run_job", null, [], {}]', 'origin', job.worker, 'status', 'queued')
  local has_had_its_turn = job.crashes and not job.quregs
  redis.call(has_had_its_turn and 'LPUSH' or 'RPUSH', queue_key(job.worker), job.id)
  redis.call('ZADD', needs_key(job.worker), job.memory_bytes, job.id)
  mark_movable(job)
end

local function forget_needs(job)
  redis.call('ZREM', needs_key(job.worker), job.id)
  if job.status == 'queued' then redis.call('ZREM', movable_key(job.worker), job.id) end
end

local function dequeue(job)
  if redis.call('LREM', intermediate_key(job.worker), 1, job.id) == 0 then
    redis.call('LREM', queue_key(job.worker), 1, job.id)
  end
  redis.call('DEL', delivery_key(job.id))
  forget_needs(job)
end

-- The caller takes the id off its old queue.
local function reassign(job, worker)
  forget_needs(job)
  update(job, {worker = worker})
  enqueue(job)
end

local function pending_count(worker)
  return redis.call('LLEN', queue_key(worker)) + redis.call('LLEN', intermediate_key(worker))
end

-- A blob is a file's bytes in numbered pieces, since one Redis value holds at most 512 MiB.
local function piece_field(blob, number) return number .. ':' .. blob end
local function manifest_field(blob) return 'manifest:' .. blob end
