-- Brings an earlier release's data up to date. Every script starts here, so none ever sees another layout.

-- Format 4 added what each key has, and the movable jobs of each worker. Jobs are charged only once they end, and those
-- that had ended never are: there may be a million, and Redis would serve nobody meanwhile.
local function upgrade_to_format_4()
  for _, worker in ipairs(redis.call('SMEMBERS', WORKERS)) do
    for _, id in ipairs(redis.call('SMEMBERS', residents_key(worker))) do
      local qureg = load_qureg(id)
      charge(qureg.owner, 'qureg_bytes', tonumber(qureg.memory_bytes))
      charge(qureg.owner, 'stored_bytes', tonumber(qureg.journal_bytes))
    end
    for _, list in ipairs({intermediate_key(worker), queue_key(worker)}) do
      for _, id in ipairs(redis.call('LRANGE', list, 0, -1)) do
        local job = load_job(id)
        if job.status == 'running' then revoke(job) else mark_movable(job) end
      end
    end
  end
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
