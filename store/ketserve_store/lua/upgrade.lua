-- Brings an earlier release's data up to date. Every script starts here, so none ever sees another layout.

local function result_bytes(id)
  local bytes = 0
  for _, field in ipairs(redis.call('HKEYS', results_key(id))) do
    if field:find('^%d') then bytes = bytes + redis.call('HSTRLEN', results_key(id), field) end
  end
  return bytes
end

-- Format 4 added what each key has, and the movable jobs of each worker.
local function upgrade_to_format_4()
  local function charge_stored(job)
    local content_bytes = redis.call('STRLEN', request_key(job.id)) + result_bytes(job.id)
    update(job, {stored_bytes = charge_job(job, stored_bytes(job, content_bytes))})
  end
  for _, worker in ipairs(redis.call('SMEMBERS', WORKERS)) do
    for _, id in ipairs(redis.call('SMEMBERS', residents_key(worker))) do
      local qureg = load_qureg(id)
      charge(qureg.owner, 'qureg_bytes', tonumber(qureg.memory_bytes))
    end
    for _, list in ipairs({intermediate_key(worker), queue_key(worker)}) do
      for _, id in ipairs(redis.call('LRANGE', list, 0, -1)) do
        local job = load_job(id)
        if job.status == 'running' then revoke(job) else mark_movable(job) end
      end
    end
  end
  for _, id in ipairs(redis.call('ZRANGE', DUE, 0, -1)) do charge_stored(load_job(id)) end
end

-- Returns an error if a later release wrote the data. Formats before 4 are stated only in each record.
local function upgrade()
  local stored = tonumber(redis.call('GET', STORED_FORMAT) or 3)
  if stored > FORMAT then
    return redis.error_reply('LATERFORMAT The data in Redis is in format ' .. stored ..
      ', and this release reads formats up to ' .. FORMAT .. '. Run the release that wrote it.')
  end
  if stored < 4 then upgrade_to_format_4() end
  if stored < FORMAT then redis.call('SET', STORED_FORMAT, FORMAT) end
end
