-- Accepts jobs, tasks and quregs. Each answer is 'accepted' and a record, or a refusal.
-- A task is a job that the service gives itself, so that a creation or a transfer takes its turn in the queue.

-- A full Redis refuses RQ's pop, so a queue that filled it would never move again.
local MOST_USED_AT_SUBMIT = 0.9

local function has_room()
  local memory = redis.call('INFO', 'memory')
  local used, most = tonumber(memory:match('\nused_memory:(%d+)')), tonumber(memory:match('\nmaxmemory:(%d+)'))
  return most == 0 or used < most * MOST_USED_AT_SUBMIT
end

local function accepted(record) return {'accepted', cjson.encode(record)} end

-- `kind` is 'job' or 'qureg'.
local function find_repeat(kind, owner, idempotency, fingerprint)
  local first_id = idempotency and redis.call('GET', idempotency_key(kind, owner, idempotency))
  if not first_id then return false end
  local first = (kind == 'job' and load_job or load_qureg)(first_id)
  return first.fingerprint == fingerprint and accepted(first) or {'conflict', kind, first_id}
end

local function add_job(fields, request, worker)
  local job = {id = fields.id}
  update(job, fields)
  update(job, {format = FORMAT, created_at = now(), sequence = redis.call('INCR', sequence_key(job.owner))})
  redis.call('SET', request_key(job.id), request)
  redis.call('ZADD', index_key(job.owner, 'all'), job.sequence, job.id)
  if job.idempotency then redis.call('SET', idempotency_key('job', job.owner, job.idempotency), job.id) end
  for _, qureg in ipairs(quregs_of(job)) do use_qureg(qureg) end
  hold_file(job.file)
  mark_queued(job)
  enqueue(job, worker)
  return job
end

-- Each pending job raises the version by one at most.
local function can_reach(qureg, version)
  local missing = version - qureg.version
  return missing >= 0 and missing <= tonumber(qureg.pending_jobs)
end

local function submit(fields_json, request)
  local fields = cjson.decode(fields_json)
  local sent_before = load_job(fields.id)  -- The connection may repeat a call whose reply was lost.
  if sent_before then return accepted(sent_before) end
  local repeated = find_repeat('job', fields.owner, fields.idempotency, fields.fingerprint)
  if repeated then return repeated end

  local qureg = fields.qureg and load_owned_qureg(fields.caller, fields.qureg)
  if qureg and fields.if_version and not can_reach(qureg, fields.if_version) then
    return {'version_conflict', version_conflict(fields.if_version, qureg)}
  end
  if qureg and fields.task == 'download' and qureg.pending_jobs == '0' and qureg.saved_order == fields.order then
    local task = add_job(fields, request, qureg.worker)
    attach_base(task, qureg)
    finish(task, 'completed', {})
    return accepted(task)
  end

  local worker, refusal = place_job(fields)
  if not worker then return refusal end
  if not has_room() then return {'full'} end
  return accepted(add_job(fields, request, worker))
end

-- A copy has no journal entry: its task gives it a base. The answer ends with the jobs that are ahead of that task.
local function create_qureg(fields_json, journal_entry, neighbours, task_json)
  local fields, task = cjson.decode(fields_json), cjson.decode(task_json)
  local qureg = load_qureg(fields.id)
  if not qureg then
    local repeated = find_repeat('qureg', fields.owner, fields.idempotency, fields.fingerprint)
    if repeated then return repeated end
    local worker, refusal = place_qureg(fields, task.memory_bytes, neighbours)
    if not worker then return refusal end
    if not has_room() then return {'full'} end

    qureg = {id = fields.id}
    redis.call('SET', FOLDER, qureg.id, 'NX')
    update_qureg(qureg, fields)
    update_qureg(qureg, {format = FORMAT, folder = redis.call('GET', FOLDER), version = 0, pending_jobs = 0})
    update_qureg(qureg, {created_at = now(), sequence = redis.call('INCR', sequence_key(qureg.owner))})
    redis.call('ZADD', qureg_index_key(qureg.owner), qureg.sequence, qureg.id)
    if qureg.idempotency then redis.call('SET', idempotency_key('qureg', qureg.owner, qureg.idempotency), qureg.id) end
    reserve(qureg, worker)
    set_base(qureg)
    if journal_entry ~= '' then append_journal(qureg, journal_entry, 0) end
    add_job(task, '', worker)
  end
  return {'accepted', cjson.encode(load_qureg(qureg.id)), pending_count(qureg.worker) - 1}
end
