-- For wrk. Arguments: a key, the slate's size, and the number of readers, by default a million.
local headers, count, readers
local function any(values) return values[math.random(#values)] end

function init(arguments)
  headers, count = {Authorization = "Bearer " .. arguments[1]}, arguments[2]
  readers = tonumber(arguments[3] or 1e6)
end

function request()
  local user = ('{"gender":"%s","age":%d,"device":"%s","region":"region %d"}'):format(
    any({"female", "male"}), math.random(5, 85), any({"smartphone", "laptop", "tablet"}), math.floor(201 ^ math.random()))
  return wrk.format("POST", nil, headers, ('{"user_id":"u%d","count":%s,"user":%s}'):format(math.floor(readers * math.random()), count, user))
end
