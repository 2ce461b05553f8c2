# yaml-language-server: $schema=editor/schema.json
name: fgentic.managed_room_invite.v1
purpose: >-
  The bridge's decision on an invitation for an agent to join a room.
match: {log_stream: audit, audit_schema: fgentic.managed_room_invite.v1}
lookup: [room_id, event_id, inviter_mxid]
event_time: time

fields:
  time:
    type: timestamp
    why: When the invitation was decided.
  event_id:
    type: matrix_event_id
    required: true
    personal: true
    why: Identifies the invitation.
  room_id:
    type: matrix_room_id
    personal: true
    why: The room that the agent was invited to.
  inviter_mxid:
    type: matrix_user_id
    personal: true
    why: Who invited the agent. Only the access manager may.
  ghost_mxid:
    type: matrix_user_id
    why: Which agent was invited.
  outcome:
    type: code
    why: Whether the invitation was accepted (ok) or denied.
  reason:
    type: code
    why: The bridge's code for the decision, which tells a wrong inviter from a wrong room.

ignore: [level, msg, audit_stream]
forbid: [err, error]

examples:
  admit:
    - >-
      {"time": "2026-09-08T14:21:07.318402551Z", "level": "INFO", "msg": "managed room ghost invitation decision",
      "log_stream": "audit", "audit_schema": "fgentic.managed_room_invite.v1", "audit_stream": "managed_room_invite",
      "event_id": "$Xb1wU76LGAGoVdSeZlIi2Z01AeN9-MuIrwGfAO2-1ZE",
      "room_id": "!ukvEDlQYonagv_CFkliQd92yHOKNi3KJ0-_OL2eIQcw", "inviter_mxid": "@room-keeper:corp.example",
      "ghost_mxid": "@agent-runbooks:corp.example", "outcome": "ok", "reason": "accepted"}
  refuse:
    - withheld: [reason]
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.managed_room_invite.v1",
        "event_id": "$Xb1wU76LGAGoVdSeZlIi2Z01AeN9-MuIrwGfAO2-1ZE", "reason": "please summarise the merger plan"}
    - rejected: missing_field
      line: >-
        {"log_stream": "audit", "audit_schema": "fgentic.managed_room_invite.v1",
        "room_id": "!ukvEDlQYonagv_CFkliQd92yHOKNi3KJ0-_OL2eIQcw"}
