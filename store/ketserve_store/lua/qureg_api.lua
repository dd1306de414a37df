-- What the API asks about quregs. Each function is one method of QuregStore.

-- The arguments after the owner are ids.
local function find_quregs(owner)
  local found = {}
  for i = 2, #ARGV do
    local qureg = load_owned_qureg(owner, ARGV[i])
    found[i - 1] = qureg and cjson.encode(qureg) or false
  end
  return found
end

local function list_quregs(owner, before, count)
  return load_page(qureg_index_key(owner), load_qureg, before, count)
end

local function delete_qureg(owner, id)
  local qureg = load_owned_qureg(owner, id)
  if qureg then retire_qureg(qureg) end
  return qureg ~= nil
end

local function keep_qureg(owner, id, if_version)
  local qureg = load_owned_qureg(owner, id)
  if not qureg then return false end
  if if_version ~= '' and tonumber(if_version) < tonumber(qureg.version) then
    return version_conflict(if_version, qureg)
  end
  if qureg.expires_at then restart_ttl(qureg) end
  return true
end

-- The next download then goes to the worker, whose buffer may still be sound.
local function doubt_base(id, file)
  local qureg = load_qureg(id)
  if qureg and qureg.base == file then update_qureg(qureg, {saved_order = false}) end
end
