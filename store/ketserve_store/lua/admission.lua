-- Accepts jobs, tasks and quregs. Each answer is 'accepted' and records, or a refusal.
-- A task is a job that the service gives itself, so that a creation or a transfer takes its turn in the queue.

-- A full Redis refuses RQ's pop, so a queue that filled it would never move again.
local MOST_USED_AT_SUBMIT = 0.9

local function has_room(new_jobs)
  local used, most = redis_memory()
  return most == 0 or used + new_jobs * RECORD_BYTES < most * MOST_USED_AT_SUBMIT
end

-- The records come as one JSON list, in which false stands for one that has been removed.
local function accepted(records) return {'accepted', cjson.encode(records)} end

-- `kind` is 'job' or 'qureg'.
local function find_repeat(kind, owner, idempotency, fingerprint)
  local ids = idempotency and redis.call('GET', idempotency_key(kind, owner, idempotency))
  if not ids then return false end
  local records = {}
  for id in split(ids) do
    local record = (kind == 'job' and load_job or load_qureg)(id)
    if record and record.fingerprint ~= fingerprint then return {'conflict', kind, id} end
    records[#records + 1] = record or false
  end
  return accepted(records)
end

local function charge_while_pending(fields, request) return stored_bytes(fields, #request + fields.result_bytes) end

local function add_job(fields, request, worker)
  local job = {id = fields.id, owner = fields.owner, max_queue_s = fields.max_queue_s}
  job.sequence = redis.call('INCR', sequence_key(job.owner))
  fields.format, fields.created_at, fields.sequence, fields.worker = FORMAT, now(), job.sequence, worker
  fields.stored_bytes = charge_job(job, charge_while_pending(fields, request))
  fields.result_bytes = nil
  mark_queued(job, fields)
  redis.call('SET', request_key(job.id), request)
  redis.call('ZADD', index_key(job.owner, 'all'), job.sequence, job.id)
  for _, qureg in ipairs(quregs_of(job)) do use_qureg(qureg) end
  hold_file(job.file)
  enqueue(job)
  return job
end

-- Each pending job raises the version by one at most, and so does each that is ahead in the same batch.
local function can_reach(qureg, version, ahead)
  local missing = version - qureg.version
  return missing >= 0 and missing <= qureg.pending_jobs + ahead
end

-- Gives each job its worker and writes nothing. A refusal starts with the index of the job that it is about.
local function place_jobs(jobs)
  local workers, ahead, placed = known_workers(), {}, {}
  for number, job in ipairs(jobs) do
    local qureg, refusal = job.qureg and load_owned_qureg(job.caller, job.qureg), nil
    if qureg and job.if_version and not can_reach(qureg, job.if_version, ahead[qureg.id] or 0) then
      refusal = {'version_conflict', version_conflict(job.if_version, qureg)}
    else
      placed[number], refusal = place_job(job, workers)
    end
    if refusal then return nil, {number - 1, unpack(refusal)} end
    if qureg then ahead[qureg.id] = (ahead[qureg.id] or 0) + 1 end
  end
  return placed
end

-- A download needs no worker if the qureg's file is already what it asks for.
local function download_at_once(fields)
  local qureg = fields.task == 'download' and load_owned_qureg(fields.caller, fields.qureg)
  if not qureg or qureg.pending_jobs ~= '0' or qureg.saved_order ~= fields.order then return false end
  if fields.if_version and not can_reach(qureg, fields.if_version, 0) then return false end
  local task = add_job(fields, '', qureg.worker)
  attach_base(task, qureg)
  finish(task, 'completed', {})
  return accepted({task})
end

local function sent_before(jobs)
  local records, is_known = {}, false
  for number, job in ipairs(jobs) do
    records[number] = load_job(job.id) or false
    is_known = is_known or records[number]
  end
  return is_known and accepted(records)
end

local function hold_idempotency_key(jobs)
  local first, ids = jobs[1], {}
  for number, job in ipairs(jobs) do ids[number] = job.id end
  redis.call('SET', idempotency_key('job', first.owner, first.idempotency), table.concat(ids, ' '))
  if #jobs > 1 then redis.call('SET', batch_left_key(first.owner, first.idempotency), #jobs) end
end

local function check_job_quotas(jobs, quotas)
  local owner, bytes = jobs[1].owner, 0
  for number, fields in ipairs(jobs) do bytes = bytes + charge_while_pending(fields, ARGV[number + 2]) end
  return check_quota(owner, 'pending_jobs', #jobs, quotas) or check_quota(owner, 'stored_bytes', bytes, quotas)
end

-- Accepts all the jobs of one owner, or none. The other arguments are their requests.
local function submit(jobs_json, quotas)
  local jobs = cjson.decode(jobs_json)
  local first = jobs[1]
  local settled = sent_before(jobs)  -- The connection may repeat a call whose reply was lost.
    or find_repeat('job', first.owner, first.idempotency, first.fingerprint)
    or download_at_once(first)
  if settled then return settled end

  local workers, refusal = place_jobs(jobs)
  refusal = refusal or not first.task and check_job_quotas(jobs, quotas)
  if refusal then return refusal end
  if not has_room(#jobs) then return {'full'} end

  if first.idempotency then hold_idempotency_key(jobs) end
  for number, fields in ipairs(jobs) do jobs[number] = add_job(fields, ARGV[number + 2], workers[number]) end
  return accepted(jobs)
end

-- A copy has no journal entry: its task gives it a base. The answer ends with the jobs that are ahead of that task.
local function create_qureg(fields_json, journal_entry, neighbours, task_json, quotas)
  local fields, task = cjson.decode(fields_json), cjson.decode(task_json)
  local qureg = load_qureg(fields.id)
  if not qureg then
    local repeated = find_repeat('qureg', fields.owner, fields.idempotency, fields.fingerprint)
    if repeated then return repeated end
    local worker, refusal = place_qureg(fields, task.memory_bytes, neighbours)
    -- Waiting for room would not help a key that has too much, so it hears of its quota first.
    if worker or refusal[1] == 'no_room' then
      refusal = check_quota(fields.owner, 'qureg_bytes', tonumber(fields.memory_bytes), quotas)
        or check_quota(fields.owner, 'stored_bytes', #journal_entry, quotas) or refusal
    end
    if refusal then return refusal end
    if not has_room(1) then return {'full'} end

    qureg = {id = fields.id}
    redis.call('SET', FOLDER, qureg.id, 'NX')
    update_qureg(qureg, fields)
    update_qureg(qureg, {format = FORMAT, folder = redis.call('GET', FOLDER), version = 0, pending_jobs = 0})
    update_qureg(qureg, {created_at = now(), sequence = redis.call('INCR', sequence_key(qureg.owner))})
    redis.call('ZADD', qureg_index_key(qureg.owner), qureg.sequence, qureg.id)
    if qureg.idempotency then redis.call('SET', idempotency_key('qureg', qureg.owner, qureg.idempotency), qureg.id) end
    reserve(qureg, worker)
    charge(qureg.owner, 'qureg_bytes', tonumber(qureg.memory_bytes))
    set_base(qureg)
    if journal_entry ~= '' then append_journal(qureg, journal_entry, 0) end
    add_job(task, '', worker)
  end
  return {'accepted', cjson.encode({load_qureg(qureg.id)}), pending_count(qureg.worker) - 1}
end
