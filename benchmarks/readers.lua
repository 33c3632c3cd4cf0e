-- For wrk. Arguments: a key, and the slate's size.
local headers, count
local function any(values) return values[math.random(#values)] end

function init(arguments)
  headers, count = {Authorization = "Bearer " .. arguments[1]}, arguments[2]
end

function request()
  local user = ('{"gender":"%s","age":%d,"device":"%s","region":"region %d"}'):format(
    any({"female", "male"}), math.random(5, 85), any({"smartphone", "laptop", "tablet"}), math.floor(201 ^ math.random()))
  return wrk.format("POST", nil, headers, ('{"user_id":"u%d","count":%s,"user":%s}'):format(math.random(10 ^ 6), count, user))
end
