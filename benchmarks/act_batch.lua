wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = '{"observations": [' .. string.rep("[0.01, 0.1, -0.02, -0.1], ", 63) .. "[0.01, 0.1, -0.02, -0.1]]}"
