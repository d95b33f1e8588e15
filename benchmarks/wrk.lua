-- Sends the requests of a file in turn, and prints the results as JSON. See wrk.py.
local requests, sent, pause, run, unopened, opening = {}, 0, 0, "", 0, 0

function init(args)
  for line in io.lines(args[1]) do
    local path, body = line:match("([^\t]*)\t(.*)")
    if body == "" then
      requests[#requests + 1] = wrk.format("GET", path)
    else
      requests[#requests + 1] = wrk.format("POST", path, {["Content-Type"] = "application/json"}, body)
    end
  end
  pause, run = tonumber(args[2]), args[3]
  unopened, opening = tonumber(args[4]), tonumber(args[5])
  if pause == 0 then delay = nil end
end

function delay()
  unopened = unopened - 1
  return math.floor(pause * 2 * math.random() + 0.5) + (unopened >= 0 and opening or 0)
end

function request()
  sent = sent + 1
  local text = requests[sent % #requests + 1]
  if not text:find("@@@@", 1, true) then return text end
  return (text:gsub("@@@@@@@@@@@@@@@@", string.format("%s%08x", run, sent)))
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format(
    '\n{"requests": %d, "seconds": %f, "failed": %d, "p50": %f, "p99": %f, "slowest": %f}\n',
    summary.requests, summary.duration / 1e6 - opening / 1e3,
    errors.connect + errors.read + errors.write + errors.status + errors.timeout,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, latency.max / 1e3))
end
