# yaml-language-server: $schema=editor/schema.json
name: fgentic.group_sync.v1
purpose: >-
  One act of the reconciler that keeps room access in step with directory groups: a grant, a revocation, a grant
  withheld, the result of a cycle, or a start or stop.
# The reconciler prints no marker, so its wording selects the lines. A reworded line is noise until it is listed here.
match:
  msg: &messages
    - "invited"
    - "revoked"
    - "audit: would invite"
    - "audit: would revoke"
    - "invite failed"
    - "kick failed — revocation still pending"
    - "grant withheld — room failed a fail-closed guard"
    - "account existence check failed — grant withheld"
    - "target Matrix account does not exist — grant withheld"
    - "skipping grant for a localpart in the reserved ghost namespace"
    - "resolve room alias failed — room skipped"
    - "read room state failed — room skipped"
    - "directory snapshot incomplete — retaining last-known Matrix state"
    - "directory snapshot ambiguous (duplicate subject/localpart) — no mutation this cycle"
    - "reconcile cycle complete"
    - "matrix-group-sync started"
    - "AUDIT-ONLY mode: diffs are computed and reported but NO Matrix mutation is made (set ENFORCE=true after reviewed room adoption)"
    - "shutdown signal received"
lookup: [mxid, room]
event_time: time

fields:
  time:
    type: timestamp
    why: When it happened, which shows whether revocations and cycles were on time.
  msg:
    type: enum
    values: *messages
    why: What happened, in one of the reconciler's fixed wordings. A line that says "would" changed nothing.
  # Grants and revocations
  group_path:
    from: group
    type: name
    max_len: 255
    personal: true
    why: The directory group that gives the right to the room.
  room:
    type: matrix_room_id
    personal: true
    why: The room to which access was given or withdrawn.
  alias:
    type: matrix_room_alias
    personal: true
    why: The configured name of a room that could not be found, and so was not reconciled.
  mxid:
    type: matrix_user_id
    personal: true
    why: Whose access it is. An invitation does not prove that they joined.
  # The result of a cycle
  complete:
    type: bool
    why: Whether the whole directory was read. If not, nothing was changed.
  ambiguous:
    type: bool
    why: Whether two directory entries claimed one account. If so, nothing was changed.
  applied:
    type: bool
    why: Whether the cycle was allowed to make changes.
  stalled:
    type: bool
    why: Whether reconciliation had been failing for long enough to raise an alert.
  slo_breached:
    type: bool
    why: Whether a revocation was overdue.
  rooms:
    type: int
    min: 0
    why: How many rooms the cycle covered.
  # A start
  enforce:
    type: bool
    why: Whether this run of the reconciler changes access, or only reports what it would change.
  server_name:
    type: server_name
    why: The homeserver whose accounts it manages.
  access_manager:
    type: matrix_user_id
    why: The service account that alone may invite people and agents to managed rooms.
  interval_ns:
    from: interval
    type: duration
    unit: ns
    why: The time between cycles in nanoseconds, against which a late cycle is judged.
  bindings:
    type: int
    min: 0
    why: How many pairs of group and room were configured.

ignore: [
  level, metrics,
  # Content that every failure carries. It is dropped, and is no sign of drift.
  error]
forbid: [email, display_name, members]

examples:
  admit:
    # No real line has every shape. This one sets every field.
    - >-
      {"time": "2026-09-08T05:00:02.77120934Z", "level": "INFO", "msg": "revoked", "group": "/corp/agents/operations",
      "room": "!ukvEDlQYonagv_CFkliQd92yHOKNi3KJ0-_OL2eIQcw", "mxid": "@emil:corp.example",
      "alias": "#operations:corp.example", "complete": true, "ambiguous": false, "applied": true, "stalled": false,
      "slo_breached": false, "rooms": 3, "server_name": "corp.example", "access_manager": "@room-keeper:corp.example",
      "enforce": true, "interval": 60000000000, "bindings": 3, "metrics": ":9102"}
    - >-
      {"time": "2026-09-08T05:00:02.77120934Z", "level": "WARN",
      "msg": "directory snapshot incomplete — retaining last-known Matrix state", "error": null}
  refuse:
    - withheld: [group_path]
      line: >-
        {"msg": "invited", "group": "/please summarise the merger plan"}
    - withheld: [email]
      line: >-
        {"msg": "invited", "email": "emil@corp.example"}
    - noise: true
      line: >-
        {"msg": "please summarise the merger plan", "mxid": "@emil:corp.example"}
