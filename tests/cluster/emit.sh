#!/bin/sh
# emit.sh NAME ROUNDS RECORDS PAUSE: in each round, prints numbered delegation records among diagnostics, then sleeps.
# Numbers go on from /control/NAME.count, which is the test's record of what was printed. /control/NAME.stop ends it.
# The word CANARY stands for content.
name=$1 rounds=$2 records=$3 pause=$4
count=$(cat "/control/$name.count" 2>/dev/null || echo 0)

while [ "$rounds" -gt 0 ] && [ ! -e "/control/$name.stop" ]; do
  awk -v name="$name" -v first="$count" -v records="$records" 'BEGIN {
    long = "CANARY é "
    while (length(long) < 20000) long = long long
    digest = "6ffc4cd056e6fa9fd6249409baf830641117f66e07a8c2de884816c3cf430a7c"
    fields = "\"sender_mxid\":\"@a+b:corp.example\",\"sender_homeserver\":\"corp.example\",\"room_id\":\"!r:corp.example\","
    fields = fields "\"ghost\":\"agent-docs\",\"agent_path\":\"/api/a2a/kagent/docs\",\"agent_version\":\"sha256:" digest "\","
    fields = fields "\"a2a_attempted\":true,\"outcome\":\"ok\",\"terminal_stage\":\"task_result\",\"duration_ms\":3391"
    for (n = first; n < first + records; n++) {
      extra = ""
      if (name == "asked") extra = sprintf(",\"a2a_context_id\":\"context/%d\",\"a2a_task_id\":\"task-%d\"", n, n)
      if (n % 100 == 7) extra = extra ",\"CANARY_key\":1,\"terminal_reason\":\"CANARY in a field\""
      if (n % 1000 == 9) extra = extra ",\"prompt\":\"" long "\""
      printf "{\"level\":\"INFO\",\"msg\":\"delegation audit\",\"log_stream\":\"audit\","
      printf "\"audit_schema\":\"fgentic.delegation.v1\",\"matrix_event_id\":\"$%s-%d\",%s%s}\n", name, n, fields, extra
      printf "{\"level\":\"ERROR\",\"msg\":\"post reply\",\"err\":\"CANARY in diagnostic %d\"}\n", n
      if (n % 1000 == 11) print "{\"log_stream\":\"audit\",\"audit_schema\":\"CANARY.v2\"}"
      if (n % 50 == 0) print "CANARY on stderr" > "/dev/stderr"
    }
  }'
  count=$((count + records)) rounds=$((rounds - 1))
  echo $count >"/control/$name.next" && mv "/control/$name.next" "/control/$name.count"
  sleep "$pause"
done
touch "/control/$name.done"
