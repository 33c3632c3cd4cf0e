-- For wrk. Arguments: a key, and 2 to follow each bid with its outcome.
local headers, reports
local open = {}

function init(arguments)
  headers, reports = {Authorization = "Bearer " .. arguments[1]}, arguments[2] == "2"
end

function request()
  local id = table.remove(open)
  if id then
    return wrk.format("POST", "/v1/bids/" .. id .. "/outcome", headers, ('{"clicked":%s}'):format(math.random() < 0.3))
  end
  return wrk.format("POST", nil, headers, ('{"location":"region %d"}'):format(math.floor(201 ^ math.random())))
end

function response(status, _, body)
  if reports and status == 200 then table.insert(open, body:match('"bid_id":"(%x+)"')) end
end
