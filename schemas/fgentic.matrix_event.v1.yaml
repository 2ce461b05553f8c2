# yaml-language-server: $schema=editor/schema.json
name: fgentic.matrix_event.v1
purpose: >-
  One event that the Matrix homeserver accepted, without anything that it said.
# The record does not name its schema, so its source must admit this one alone.
on_violation: reject
unique: [event_id]
lookup: [event_id, sender, room_id]
event_time: time

fields:
  origin_server_ts:
    type: int
    why: When the event was sent, in milliseconds since 1970, as the sender's server claims.
  received_ts:
    type: int
    min: 0
    why: When this homeserver received it, in milliseconds since 1970, by its own clock.
  event_id:
    type: matrix_event_id
    required: true
    personal: true
    why: Identifies the event, and joins to any delegation that it started.
  room_id:
    type: matrix_room_id
    personal: true
    why: The room that it was sent to.
  sender:
    type: matrix_user_id
    personal: true
    why: Who sent it, according to the homeserver and independently of the bridge.
  event_type:
    type: pattern
    pattern: '[!-~]+'
    max_len: 255
    why: The kind of event, such as a message or a change of membership. The sender chooses it.
  stream_ordering:
    type: int
    why: The event's place in the homeserver's own order, which shows how far collection had got.
  time:
    from: received_ts
    type: timestamp
    unit: ms
    why: When this homeserver received it, as a time that holds and timelines can go by.

forbid: [content, body, state_key, prev_content, unsigned, transaction_id, displayname]

examples:
  admit:
    - >-
      {"origin_server_ts": 1788877263907, "received_ts": 1788877263958,
      "event_id": "$QzQuoAPL7s0kNein6PJxbc1YXCdIhsr20FQ1vyGmogQ",
      "room_id": "!ukvEDlQYonagv_CFkliQd92yHOKNi3KJ0-_OL2eIQcw", "sender": "@dana:corp.example",
      "event_type": "m.room.message", "stream_ordering": 920114}
  refuse:
    - rejected: forbidden_key
      line: >-
        {"event_id": "$short", "content": {"body": "please summarise the merger plan"}}
    - rejected: unknown_key
      line: >-
        {"event_id": "$short", "depth": 12}
    - rejected: invalid_field
      line: >-
        {"event_id": "$short", "event_type": "please summarise the merger plan"}
    - rejected: missing_field
      line: >-
        {"sender": "@dana:corp.example"}
