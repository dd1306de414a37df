-- What happened during this script. It is published and counted once, at the end, however many jobs it was about.

local ended_ids, counts = {}, {}

local function count(field, amount) counts[field] = (counts[field] or 0) + amount end

local function observe(histogram, seconds)
  local bucket = 1
  while bucket <= #BUCKETS_S and seconds > BUCKETS_S[bucket] do bucket = bucket + 1 end
  count(histogram .. ':' .. bucket, 1)
  count(histogram .. ':microseconds', math.max(0, math.floor(seconds * 1e6)))
end

local function note_ending(job)
  ended_ids[#ended_ids + 1] = job.id
  if job.task then return end
  count('ended:' .. job.status .. ':' .. (job.error_code or ''), 1)
  observe('queue', (job.started_at or job.finished_at) - job.created_at)
  if job.started_at then observe('run', tonumber(job.run_s or job.finished_at - job.started_at)) end
end

local function publish_tallies()
  for field, amount in pairs(counts) do redis.call('HINCRBY', METRICS, field, amount) end
  if #ended_ids > 0 then redis.call('PUBLISH', FINISHED_CHANNEL, table.concat(ended_ids, ' ')) end
end
