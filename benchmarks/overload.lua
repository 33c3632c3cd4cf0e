-- For wrk: the script at READERS, with about PAUSE milliseconds between calls, and a check of each refusal.
dofile(os.getenv("READERS"))
local pause = tonumber(os.getenv("PAUSE"))

function delay() return math.random(0, 2 * pause) end

function response(status, headers, body)
  if status ~= 200 and not (status == 503 and headers["retry-after"] and body:find('"detail"')) then
    print("Unexpected answer: " .. status)
    wrk.thread:stop()
  end
end
