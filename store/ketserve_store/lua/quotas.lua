-- What each key has, and the limits on it.

-- What a job takes in Redis beside its description, its request and its results.
local RECORD_BYTES = 2048

local function charge(owner, quota, bytes)
  if bytes ~= 0 and redis.call('HINCRBY', usage_key(owner), quota, bytes) <= 0 then
    redis.call('HDEL', usage_key(owner), quota)
  end
end

-- `content_bytes` is a pending job's request and the estimate of its results, or a finished job's results.
local function stored_bytes(job, content_bytes) return RECORD_BYTES + #job.description + content_bytes end

-- Returns the new charge, for the caller to write into the job's record.
local function charge_job(job, bytes)
  charge(job.owner, 'stored_bytes', bytes - (job.stored_bytes or 0))
  return bytes
end

local function usage(owner)
  local stored, quregs = unpack(redis.call('HMGET', usage_key(owner), 'stored_bytes', 'qureg_bytes'))
  local pending = redis.call('ZCARD', index_key(owner, 'queued')) + redis.call('ZCARD', index_key(owner, 'running'))
  return {pending_jobs = pending, stored_bytes = tonumber(stored or 0), qureg_bytes = tonumber(quregs or 0)}
end

local function read_usage(owner) return cjson.encode(usage(owner)) end

-- A refusal, if the owner may not have this much more.
local function check_quota(owner, quota, more, limits_json)
  local used, limit = usage(owner)[quota], cjson.decode(limits_json)[quota]
  return used + more > limit and {'over_quota', quota, used, more, limit}
end
