-- For wrk. Arguments: a file with a body on each line, and a key, which may be "-".
local requests, turn = {}, 0

function init(arguments)
  local headers = arguments[2] == "-" and {Origin = "https://news.example"} or {Authorization = "Bearer " .. arguments[2]}
  headers.Host = wrk.headers.Host
  if wrk.path:find("^/personalizer") then headers["Ocp-Apim-Subscription-Key"] = arguments[2] end
  for body in io.lines(arguments[1]) do requests[#requests + 1] = wrk.format("POST", nil, headers, body) end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end
